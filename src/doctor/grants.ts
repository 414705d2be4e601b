import type { Engine } from "../drain/engine.ts";
import { replicaRoleGrant } from "../findings/schema.ts";
import { type Privilege, tempGrant } from "../preflight/grants.ts";
import type { Diagnosis } from "./diagnosis.ts";
import { filterReads } from "./filter-reads.ts";

const maintainLast = (one: Privilege, other: Privilege): number =>
  Number(one === "MAINTAIN") - Number(other === "MAINTAIN");

/** The least that a worker's role needs, as SQL. `role` is quoted already. */
export async function grantStatements(
  { privileges, needsTemp, filters }: Diagnosis,
  { db, config: { throttle, fastCascade } }: Engine,
  role: string,
): Promise<string[]> {
  const needs = new Map<string, Set<Privilege>>();
  const schemas = new Set(["pgdrain", "pgdrain_boss"]);
  for (const [{ sqlName, alias }, needed] of privileges) {
    needs.set(sqlName, new Set([...(needs.get(sqlName) ?? []), ...needed]));
    schemas.add(sqlName.slice(0, -alias.length - 1));
  }
  const functions: string[] = [];
  for (const { kind, sqlName, schema, isPublic } of await filterReads(db, filters)) {
    schemas.add(schema);
    if (kind === "relation") needs.set(sqlName, new Set(["SELECT", ...(needs.get(sqlName) ?? [])]));
    else if (!isPublic) functions.push(sqlName);
  }
  return [
    `GRANT USAGE ON SCHEMA ${[...schemas].join(", ")} TO ${role};`,
    ...[...needs].map(([table, all]) => `GRANT ${[...all].sort(maintainLast).join(", ")} ON ${table} TO ${role};`),
    ...functions.map((name) => `GRANT EXECUTE ON FUNCTION ${name} TO ${role};`),
    `GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA pgdrain, pgdrain_boss TO ${role};`,
    `GRANT EXECUTE ON FUNCTION pgdrain.add_tallies, pgdrain.may_commit TO ${role};`,
    ...(fastCascade ? [replicaRoleGrant(role)] : []),
    ...(needsTemp ? [await db.read((tx) => tempGrant(tx, role))] : []),
    ...(throttle.replicaLag === false ? [] : [`GRANT pg_read_all_stats TO ${role};`]),
  ];
}
