import { isDeepStrictEqual } from "node:util";
import type { Config } from "../config/schema.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { catalog } from "../db/sql.ts";
import { addOnce, bindRules, isTenant, rulePatterns } from "./bind.ts";
import { loadSchema, type Schema, type SchemaRequest } from "./load.ts";
import { findTable, splitName } from "./names.ts";
import { inSchema, matches, matchingSchemas, patternOf, requireNoBareTable } from "./patterns.ts";
import { overlaps, wholeTable } from "./tables.ts";

type Parents = Config["parents"];
type Member = [oid: string, schema: string, table: string];

/** The table first, and then all that can share rows with it, by partitioning or inheritance. */
function readFamily(tx: Connection, oid: string): Promise<Member[]> {
  return tx.rows<Member>(catalog`
    WITH RECURSIVE below (oid) AS (SELECT ${oid}::oid UNION SELECT inhrelid FROM below JOIN pg_inherits ON inhparent = below.oid),
      family (oid) AS (TABLE below UNION SELECT inhparent FROM family JOIN pg_inherits ON inhrelid = family.oid)
    SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = ANY (ARRAY(TABLE family)) ORDER BY c.oid <> ${oid}::oid`);
}

/** The entries that bear on this family, and those that name no table: a misspelt one may be its guard. */
async function parentsOf(tx: Connection, written: Parents, family: readonly Member[]): Promise<Parents> {
  const names = Object.keys(written).filter((name) => !patternOf(name));
  const parts = names.map(splitName).map((each) => (each.length === 2 ? each : []));
  const own = await tx.rows<[string]>(catalog`
    SELECT position - 1
    FROM unnest(${parts.map(([schema]) => schema)}::name[], ${parts.map(([, table]) => table)}::name[])
      WITH ORDINALITY given (schema, name, position)
    WHERE (SELECT oid <> ALL (${family.map(([oid]) => oid)}::oid[]) AND relkind IN ('r', 'p') FROM pg_class
           WHERE relname = name AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = schema)) IS NOT TRUE`);
  const parents: Parents = {};
  for (const name of own.map(([position]) => names[Number(position)] as string))
    addOnce(parents, name, written[name] as object, "parents");
  for (const [name, settings] of Object.entries(written)) {
    const pattern = patternOf(name);
    if (!pattern) continue;
    const members = family.filter(([, schema, table]) => table === pattern.table && matches(pattern, schema));
    if (members.length === 0) await matchingSchemas(tx, pattern, "parents");
    for (const [, schema] of members) {
      await requireNoBareTable(tx, settings, schema, `parents.${name}`);
      addOnce(parents, inSchema(name, schema), settings, "parents");
    }
  }
  return parents;
}

/** `loadSchema` with only those entries that concern the request's table, so that it does not read every tenant's tables. */
export async function loadBoundSchema(db: Database, written: Config, request: SchemaRequest): Promise<Schema> {
  const patterns = rulePatterns(written);
  if (patterns.length === 0 && !Object.keys(written.parents).some((name) => name.includes(".")))
    return loadSchema(db, written, request);
  const { home, parents } = await db.readAtLength(async (tx) => {
    const family = await readFamily(tx, await findTable(tx, ...request.table));
    return { home: family[0]?.[1] ?? "", parents: await parentsOf(tx, written.parents, family) };
  });

  // Only the graph shows which schemas it reaches, and their rules can lead further.
  for (const reached = new Set([home]); ; ) {
    const schemas = [...reached];
    const bind = async (): Promise<Config> =>
      patterns.length > 0 ? db.readAtLength((tx) => bindRules(tx, written, schemas)) : written;
    const config = await bind();
    const schema = await loadSchema(db, { ...config, parents }, request);
    for (const { sqlName } of schema.graph.tables) reached.add(splitName(sqlName)[0] as string);
    if (patterns.length > 0 && reached.size > schemas.length) continue;
    const hasSameRules = async (): Promise<boolean> =>
      schemas.every((each) => isTenant(patterns, each)) || isDeepStrictEqual(await bind(), config);
    return {
      ...schema,
      holdsFor: async (...tables) => (await schema.holdsFor(...tables)) && hasSameRules(),
    };
  }
}

/** The entries of `parents` whose table shares rows with this schema's. */
export function parentsOver({ parents, tableOf, graph }: Schema): [string, Parents[string]][] {
  return Object.entries(parents).filter(([name]) => overlaps(wholeTable(tableOf(name)), graph.root));
}
