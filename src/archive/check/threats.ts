import { findTable, splitName } from "../../catalog/names.ts";
import type { Connection } from "../../db/connection.ts";
import { catalog, join, raw, type Sql, sql } from "../../db/sql.ts";
import type { Engine } from "../../drain/engine.ts";
import { asWarning, type Finding, finding } from "../../findings/catalogue.ts";
import { definitionOf, type Expiry, findPolicy, isCandidate, resolveExpiries } from "../../retention/policy.ts";
import { engineIn, policySchemas } from "../../retention/schemas.ts";
import type { Run } from "../../retention/types.ts";
import { quoted, useExactText } from "../../rows/shape.ts";
import { type Archive, readWhole } from "../archives.ts";
import type { ArchivedRows } from "../rows/archived-rows.ts";
import { rootsOf } from "../rows/constraints.ts";

type Who = { drain: string } | { policy: string; isPaused: boolean; blanks: boolean };

const MOST_DRAINS = 5;

function threat(isCertain: boolean, who: Who): Finding {
  const found = finding("deleted_again", { isCertain, ...who });
  return isCertain ? found : asWarning(found);
}

/** The requests and policies that would, or could, delete the rows again. */
export async function threats(
  engine: Engine,
  archives: readonly Archive[],
  all: readonly ArchivedRows[],
): Promise<Finding[]> {
  const findings = await readWhole(engine.db, (tx) => drainThreats(tx, archives, all));
  const homes = new Set(all.map(({ shape }) => splitName(shape.table)[0]));
  for (const policy of Object.keys(engine.config.retention)) {
    const schemas = (await policySchemas(engine, policy))?.filter((schema) => homes.has(schema));
    for (const schema of schemas ?? [undefined])
      findings.push(...(await policyThreat(engine, { policy, schema }, archives, all)));
  }
  return findings;
}

const WAITING = raw(`(
  SELECT id, parent_table, parent_key, coalesce(bulk -> 'columns', (SELECT jsonb_agg(name) FROM jsonb_object_keys(parent_key) name)) AS columns
  FROM pgdrain.drains
  WHERE pgdrain.status_of(status, alive_until) IN ('queued', 'running') OR status = 'paused' AND foreground IS NULL) waiting`);

/** A waiting drain or bulk job is certain to, if it names an archived row or the row whose drain is being undone. */
async function drainThreats(
  tx: Connection,
  archives: readonly Archive[],
  all: readonly ArchivedRows[],
): Promise<Finding[]> {
  useExactText(tx);
  const own = archives.flatMap(({ kind, id }) => (kind === "drain" ? [id] : []));
  const tables = [
    ...archives.map(({ subject }) => subject),
    ...all.flatMap(({ shape }) => (shape.update ? [] : [shape.table])),
  ];
  const groups = await tx.objects<{ table: string; columns: string[] | null; ids: string[] }>(sql`
    SELECT parent_table AS table, columns, (array_agg(id::text ORDER BY id))[:${MOST_DRAINS}] AS ids
    FROM ${WAITING} WHERE parent_table = ANY (${tables}::text[]) GROUP BY 1, 2`);
  const findings: Finding[] = [];
  for (const { table, columns, ids } of groups) {
    const archived = all.filter(({ shape }) => shape.table === table);
    const certain = columns?.length ? await tx.rehearse(() => tx.rows(naming(table, columns, archived, own))) : [];
    const [isCertain, drains] = Array.isArray(certain) && certain.length > 0 ? [true, certain.flat()] : [false, ids];
    findings.push(...drains.map((drain) => threat(isCertain, { drain })));
  }
  return findings;
}

/** A query for the waiting drains of `table` that name one of those rows by `columns`. */
function naming(
  table: string,
  columns: readonly string[],
  archived: readonly ArchivedRows[],
  own: readonly string[],
): Sql {
  const keyOf = (text: (name: string, position: number) => Sql): Sql => {
    const typed = (name: string, i: number): Sql =>
      sql`(${text(name, i)})::${raw(archived[0]?.column(name)?.type ?? "text")}`;
    return sql`ROW(${join(columns.map(typed), ", ")})`;
  };
  const parentKey = keyOf((name) => sql`parent_key ->> ${name}::text`);
  const isAlike = sql`parent_table = ${table} AND columns = ${JSON.stringify(columns)}::jsonb`;
  const names = columns.map(quoted).join();
  const keys = [
    sql`SELECT id, ${parentKey} AS key FROM ${WAITING} WHERE ${isAlike} AND parent_key IS NOT NULL`,
    sql`SELECT id, ${keyOf((_, i) => raw(`listed ->> ${i}`))} FROM ${WAITING}
        JOIN pgdrain.drain_keys ON drain_id = id, jsonb_array_elements(keys) listed WHERE ${isAlike}`,
    sql`SELECT NULL, ${parentKey} FROM pgdrain.drains WHERE id = ANY (${own}::int8[]) AND parent_table = ${table}`,
    ...archived.map((rows) => sql`SELECT NULL, ${keyOf((name) => raw(quoted(name)))} FROM ${rows.asTable(names)}`),
  ];
  return sql`
    SELECT DISTINCT id FROM (SELECT id, bool_or(id IS NULL) OVER (PARTITION BY key) AS is_back FROM (${join(keys, " UNION ALL ")}) every) named
    WHERE is_back AND id IS NOT NULL ORDER BY id LIMIT ${MOST_DRAINS}`;
}

/** Whether some of these rows have expired by now. Where other rows have a say in that, they are taken to have. */
async function hasExpired(
  tx: Connection,
  expiry: Expiry,
  cutoff: string,
  all: readonly ArchivedRows[],
): Promise<boolean> {
  useExactText(tx);
  const own = all.filter(({ target }) => rootsOf(expiry.source).includes(target.oid));
  const condition = isCandidate(expiry, cutoff);
  const { text } = condition.toQuery();
  if (/\bselect\b/i.test(`${expiry.where} ${expiry.expiresAt}`)) return own.length > 0;
  for (const rows of own) {
    const query = sql`SELECT EXISTS (SELECT FROM ${rows.asTable(text, expiry.source.table.alias)} WHERE ${condition})`;
    if ((await tx.rehearse(() => tx.value(query))) !== "f") return true;
  }
  return false;
}

/** Undoing a run is in vain while a policy takes the same rows, under whatever name and settings. */
async function policyThreat(
  shared: Engine,
  { policy: name, schema }: Pick<Run, "policy" | "schema">,
  archives: readonly Archive[],
  all: readonly ArchivedRows[],
): Promise<Finding[]> {
  const engine = engineIn(shared, { policy: name, schema });
  const policy = findPolicy(engine.config, name);
  const runs = archives.filter((archive) => archive.policy !== null);
  const runIds = runs.flatMap(({ kind, id }) => (kind === "run" ? [id] : []));
  const [[oid, paused, same] = []] = await readWhole(engine.db, async (tx) =>
    tx.rows(catalog`
      SELECT coalesce(pg_partition_root(oid)::oid, oid), EXISTS (SELECT FROM pgdrain.pauses WHERE scope IN ('*', ${name}) AND until IS NULL),
             EXISTS (SELECT FROM pgdrain.runs WHERE id = ANY (${runIds}::int8[]) AND definition = ${definitionOf(findPolicy(shared.config, name))})
      FROM (SELECT ${await findTable(tx, policy.table, `retention.${name}`)}::oid AS oid) own`),
  );
  const isPaused = paused === "t";
  const isOwn = runs.some((archive) => archive.policy === name);
  if (!isOwn && !all.some(({ target, shape }) => target.oid === oid && !shape.update)) return [];

  let isCertain = !isPaused && same === "t";
  if (!isPaused && !isCertain && runs.length > 0) {
    const cutoff = new Date(Date.now() - (typeof policy.olderThan === "number" ? policy.olderThan : 0)).toISOString();
    const taken = all
      .map((rows) => rows.byArchive())
      .flatMap((byArchive) => runs.flatMap(({ archiveId }) => byArchive.get(archiveId) ?? []));
    for (const { expiry } of await resolveExpiries(engine, name))
      isCertain ||= await readWhole(engine.db, (tx) => hasExpired(tx, expiry, cutoff, taken));
  }
  return [threat(isCertain, { policy: name, isPaused, blanks: !!policy.set })];
}
