import type { Graph } from "../catalog/graph.ts";
import { isDefault } from "../catalog/set.ts";
import type { Table } from "../catalog/types.ts";
import type { Engine } from "../drain/engine.ts";
import { replicaRoleGrant } from "../findings/schema.ts";
import { neededPrivileges, type Privilege, tempGrant } from "../preflight/grants.ts";
import { firesTriggers } from "../preflight/rehearse-delete.ts";
import { canGrantVacuum } from "../retention/vacuum.ts";
import { type Filter, filterReads } from "./filter-reads.ts";

/** What a worker's role needs, gathered graph by graph: those of thousands of tenants would not fit in memory together. */
export class Needs {
  readonly schemas = new Set(["pgdrain", "pgdrain_boss"]);
  readonly tables = new Map<string, Set<Privilege>>();
  readonly filters: Filter[] = [];
  temp = false;

  add({ sqlName, alias }: Pick<Table, "sqlName" | "alias">, ...privileges: Privilege[]): void {
    this.schemas.add(sqlName.slice(0, -alias.length - 1));
    this.tables.set(sqlName, new Set([...(this.tables.get(sqlName) ?? []), ...privileges]));
  }

  /** `where` is all the SQL of the parent or the policy. Each value of a `set` counts as a condition too. */
  addGraph(graph: Graph, where: string | undefined): void {
    const { root, foreignKeys } = graph;
    for (const [table, privileges] of neededPrivileges(graph)) this.add(table, ...privileges);
    this.temp ||= foreignKeys.some(firesTriggers);
    for (const each of [{ child: root, where, set: root.table.tombstone }, ...foreignKeys]) {
      const values = each.set?.filter((one) => !isDefault(one)).map(({ value }) => `(${value}\n) IS NULL`) ?? [];
      for (const text of [each.where, ...values]) if (text) this.filters.push({ source: each.child, where: text });
    }
  }
}

/** The least that a worker's role needs, as SQL. `role` is quoted already. */
export async function grantStatements(
  { needs }: { needs: Needs },
  { db, config: { throttle, fastCascade } }: Engine,
  role: string,
): Promise<string[]> {
  const functions: string[] = [];
  for (const used of await filterReads(db, needs.filters)) {
    needs.schemas.add(used.schema);
    if (used.kind === "relation") needs.add(used, "SELECT");
    else if (!used.isPublic) functions.push(used.sqlName);
  }
  // Before PostgreSQL 17 no grant allows a VACUUM.
  const known: Privilege[] = ["SELECT", "UPDATE", "DELETE"];
  if (await db.read(canGrantVacuum)) known.push("MAINTAIN");
  const lists = [...needs.tables].map(([table, needed]) => [
    table,
    known.filter((each) => needed.has(each)).join(", "),
  ]);
  return [
    `GRANT USAGE ON SCHEMA ${[...needs.schemas].join(", ")} TO ${role};`,
    ...lists.flatMap(([table, list]) => (list ? `GRANT ${list} ON ${table} TO ${role};` : [])),
    ...functions.map((name) => `GRANT EXECUTE ON FUNCTION ${name} TO ${role};`),
    `GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA pgdrain, pgdrain_boss TO ${role};`,
    `GRANT EXECUTE ON FUNCTION pgdrain.add_tallies, pgdrain.may_commit TO ${role};`,
    ...(fastCascade ? [replicaRoleGrant(role)] : []),
    ...(needs.temp ? [await db.read((tx) => tempGrant(tx, role))] : []),
    ...(throttle.replicaLag === false ? [] : [`GRANT pg_read_all_stats TO ${role};`]),
  ];
}
