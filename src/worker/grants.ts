import type { Table } from "../catalog/types.ts";
import type { Config } from "../config/schema.ts";
import { neededPrivileges, type Privilege } from "../preflight/grants.ts";
import type { Diagnosis } from "./diagnosis.ts";

/** The least that a worker's role needs, as SQL. `role` is quoted already. */
export function grantStatements(
  { graphs, orphanLinks, maintained }: Diagnosis,
  { throttle }: Config,
  role: string,
): string[] {
  const needs = new Map<string, Set<Privilege>>();
  const schemas = new Set(["pgdrain", "pgdrain_boss"]);
  const need = ({ sqlName, alias }: Table, privileges: Iterable<Privilege>): void => {
    needs.set(sqlName, new Set([...(needs.get(sqlName) ?? []), ...privileges]));
    schemas.add(sqlName.slice(0, -alias.length - 1));
  };
  for (const graph of graphs) for (const [table, privileges] of neededPrivileges(graph)) need(table, privileges);
  for (const { parent } of orphanLinks) need(parent.table, ["SELECT"]);
  for (const table of maintained) need(table, ["MAINTAIN"]);
  return [
    `GRANT USAGE ON SCHEMA ${[...schemas].join(", ")} TO ${role};`,
    ...[...needs].map(([table, privileges]) => `GRANT ${[...privileges].join(", ")} ON ${table} TO ${role};`),
    `GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA pgdrain, pgdrain_boss TO ${role};`,
    `GRANT EXECUTE ON FUNCTION pgdrain.add_tallies, pgdrain.may_commit TO ${role};`,
    ...(throttle.replicaLag === false ? [] : [`GRANT pg_read_all_stats TO ${role};`]),
  ];
}
