import { from } from "../catalog/expressions.ts";
import { createIndexStatement } from "../catalog/indexes.ts";
import type { Schema } from "../catalog/load.ts";
import { validateLink, validateWhere } from "../catalog/validate.ts";
import type { Connection } from "../db/database.ts";
import { isTimeout } from "../db/errors.ts";
import { raw, sql } from "../db/sql.ts";
import type { Engine } from "../drain/engine.ts";
import { type Finding, usageError } from "../errors.ts";
import { canBlock, canReadRows } from "../preflight/preflight.ts";
import { schemaFindings } from "../preflight/schema-findings.ts";
import { type Expiry, expiryRequest, expiryRequests, findPolicy, isExpired } from "./policy.ts";
import { unitFindings } from "./time-column.ts";
import { orderedAccess } from "./windows.ts";

/** Checks a policy against the database. A wrong setting throws; whatever else stands in its way is a finding. */
export async function checkPolicy(engine: Engine, name: string): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const request of expiryRequests(engine.config, name)) {
    const schema = await engine.freshSchema(request);
    const expiry = request.resolve(schema);
    const { source, where, link, setting, time } = expiry;
    if (!link && findPolicy(engine.config, name).childrenFirst) checkChildrenFirst(schema, setting);
    const fromCatalog = await schemaFindings(engine.db, schema);
    findings.push(...fromCatalog);
    await engine.db.readAtLength(async (tx) => {
      await (link ? validateLink(tx, link, setting) : validateWhere(tx, source, where, `${setting}.where`));
      if (canReadRows(fromCatalog))
        findings.push(...(await unitFindings(tx, source, time)), ...(await orderFindings(tx, expiry)));
    });
  }
  return findings;
}

function checkChildrenFirst({ graph }: Schema, setting: string): void {
  const key = graph.keys.find(canBlock);
  if (!key) return;
  const problem = `${key.label} can keep an expired row, which would by then have lost its children.`;
  throw usageError("invalid_config", `${setting}.childrenFirst: ${problem} Remove childrenFirst, or follow that key.`);
}

async function orderFindings(tx: Connection, expiry: Expiry): Promise<Finding[]> {
  const { source, time } = expiry;
  const statements: string[] = [];
  for (const leaf of source.leaves) {
    if (!(await orderedAccess(tx, expiry, leaf))) statements.push(createIndexStatement(leaf, [time.column]));
  }
  if (statements.length === 0) return [];
  const problem = `${source.table.label}.${time.column.name} has no usable index, so each run scans the whole table.`;
  return [{ code: "missing_index", severity: "warning", problem, remedy: statements.join(" ") }];
}

/** Refuses, through a finding, a run that would take more rows from the table than the policy expects. */
export async function sizeFindings(
  engine: Engine,
  expiry: Expiry,
  cutoff: string,
  maxRows: number | undefined,
): Promise<Finding[]> {
  if (maxRows === undefined) return [];
  const query = sql`SELECT 1 FROM ${from(expiry.source)} WHERE ${isExpired(expiry, cutoff)} OFFSET ${maxRows} LIMIT 1`;
  return (await engine.db.readAtLength((tx) => tx.value(query))) ? [tooManyRows(expiry, maxRows)] : [];
}

export function tooManyRows({ source }: Expiry, maxRows: number): Finding {
  const problem = `More than maxRows (${maxRows}) rows of ${source.table.label} have expired.`;
  return {
    code: "too_many_rows",
    severity: "error",
    problem,
    remedy: "See why with --dry-run, and raise maxRows if that is right.",
  };
}

/** How long the oldest expired row has been past the cutoff: undefined if there is none, null if the search timed out. */
export async function oldestOverdue(
  engine: Engine,
  policy: string,
  cutoff: string,
): Promise<number | null | undefined> {
  const request = expiryRequest(engine.config, policy);
  const expiry = request.resolve(await engine.currentSchema(request));
  const oldest = expiry.time.epochOf(raw(`min(${expiry.time.column.sqlName})`));
  const query = sql`
    SELECT extract(epoch FROM ${cutoff}::timestamptz) - greatest(${oldest}, 0) FROM ${from(expiry.source)}
    WHERE ${isExpired(expiry, cutoff)} HAVING ${oldest} IS NOT NULL`;
  try {
    const seconds = await engine.db.readAtLength((tx) => tx.value(query));
    return seconds === undefined ? undefined : Math.ceil(Number(seconds));
  } catch (error) {
    if (isTimeout(error)) return null;
    throw error;
  }
}
