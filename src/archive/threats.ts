import { findTable } from "../catalog/names.ts";
import type { Connection } from "../db/connection.ts";
import { sql } from "../db/sql.ts";
import type { Engine } from "../drain/engine.ts";
import { asWarning, type Finding, finding } from "../findings/catalogue.ts";
import { definitionOf } from "../retention/policy.ts";
import type { Shape } from "../rows/shape.ts";
import type { Archive } from "./archives.ts";

/** The requests and policies that would, or could, delete the rows again. */
export async function threats(
  tx: Connection,
  { config }: Engine,
  archive: Archive,
  shapes: Shape[],
): Promise<Finding[]> {
  const tables = shapes.filter(({ update }) => !update).map(({ table }) => table);
  const threat = (isCertain: boolean, who: { drain: string } | { policy: string; isPaused: boolean }): Finding => {
    const found = finding("deleted_again", { isCertain, ...who });
    return isCertain ? found : asWarning(found);
  };
  const drains = await tx.rows(sql`
    SELECT other.id, (other.parent_table, other.parent_key) = (own.parent_table, own.parent_key) AS is_same
    FROM pgdrain.drains other LEFT JOIN pgdrain.drains own ON own.id = ${archive.kind === "drain" ? archive.id : null}
    WHERE (other.finished_at IS NULL OR other.status = 'running' AND other.alive_until > now())
      AND other.parent_table = ANY (${[archive.subject, ...tables]}::text[])
    ORDER BY is_same DESC NULLS LAST, other.id LIMIT 5`);
  const findings = drains.map(([drain = "", isSame]) => threat(isSame === "t", { drain }));
  const definition =
    archive.kind === "run" && (await tx.value(sql`SELECT definition FROM pgdrain.runs WHERE id = ${archive.id}`));
  for (const [name, policy] of Object.entries(config.retention)) {
    const oid = await findTable(tx, policy.table, `retention.${name}`);
    const [[paused, isAmong] = []] = await tx.rows(sql`
      SELECT EXISTS (SELECT FROM pgdrain.pauses WHERE scope IN ('*', ${name})),
             ${oid}::oid IN (SELECT to_regclass(name) FROM unnest(${tables}::text[]) name)`);
    const isPaused = paused === "t";
    const isSame = name === archive.subject && definition === definitionOf(policy);
    if (isSame || isAmong === "t") findings.push(threat(isSame && !isPaused, { policy: name, isPaused }));
  }
  return findings;
}
