import { pointsAtAny } from "../catalog/expressions.ts";
import type { Graph } from "../catalog/graph.ts";
import { reach } from "../catalog/order.ts";
import type { ForeignKey } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { exactValue } from "../db/exact-text.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { rootOf } from "../rows/records.ts";
import { hasValues } from "../rows/row.ts";
import { Walk } from "../rows/walk.ts";
import type { ArchivedRows } from "./archived-rows.ts";
import { rootsOf } from "./constraints.ts";
import { isMisfit } from "./search.ts";

/** Some archived rows, by `pgdrain_row`. Without `foreignKey` they lie below the erased row. With it they only point there. */
export interface Match {
  readonly rows: ArchivedRows;
  readonly ids: readonly string[];
  readonly foreignKey?: ForeignKey;
}

/** Rows that go, live or archived: their table's root, and by column the values that foreign keys point at. */
interface Parents {
  readonly oid: string;
  readonly values: ReadonlyMap<string, readonly (string | null)[]>;
}

/** Goes down from one row through the archives, as a drain does through the tables. It changes nothing. */
export class Erasure {
  readonly matches: Match[] = [];
  readonly #tx: Connection;
  readonly #graph: Graph;
  readonly #all: readonly ArchivedRows[];
  readonly #unsearched: Set<string>;
  readonly #seen = new Set<string>();
  readonly #waiting: Parents[] = [];
  /** Those that lead to a table with rows in `all`. */
  readonly #foreignKeys: ForeignKey[];

  /** It adds to `unsearched` the tables of `all` that it cannot search. */
  constructor(tx: Connection, graph: Graph, all: readonly ArchivedRows[], unsearched: Set<string>) {
    this.#tx = tx;
    this.#graph = graph;
    this.#all = all;
    this.#unsearched = unsearched;
    const from = (oid: string): ForeignKey[] => graph.foreignKeys.filter(({ child }) => rootsOf(child).includes(oid));
    const above = reach(new Set(all.map(({ target }) => target.oid)), (oid) =>
      from(oid).flatMap(({ parent }) => rootsOf(parent)),
    );
    this.#foreignKeys = [...new Set([...above].flatMap(from))];
  }

  /** `own` are from drains of this very row, so all that they have deleted lies below it. */
  async find(key: Record<string, string>, own: readonly ArchivedRows[]): Promise<void> {
    const { root } = this.#graph;
    const isRoot = hasValues(root.table, key);
    const byKey = new Map(Object.entries(key).map(([name, value]) => [name, [value]]));
    this.#waiting.push({ oid: rootOf(root.table).oid, values: byKey });
    await this.#addLiveRows(isRoot);
    for (const rows of own.filter(({ shape }) => !shape.update)) await this.#select(rows, raw("true"), "", "values");
    for (const rows of this.#rowsOf(rootsOf(root))) await this.#take(rows, isRoot, root.table.alias);

    for (const { oid, values } of this.#waiting)
      for (const foreignKey of this.#foreignKeysTo(oid)) {
        // A part of a composite foreign key will do, if that is the whole of the key that was given.
        const pairs = foreignKey.pairs.filter(({ parent }) => values.has(parent.name));
        if (pairs.length < foreignKey.pairs.length && (values !== byKey || pairs.length < byKey.size)) continue;
        const arrays = pairs.map(({ parent }) => sql`${values.get(parent.name)}`);
        const where = pointsAtAny({ ...foreignKey, pairs }, arrays, false);
        for (const rows of this.#rowsOf(rootsOf(foreignKey.child)))
          await this.#take(
            rows,
            where,
            foreignKey.child.table.alias,
            foreignKey.role === "cascade" ? undefined : foreignKey,
          );
      }
  }

  #rowsOf(oids: readonly string[]): ArchivedRows[] {
    return this.#all.filter(({ target }) => oids.includes(target.oid));
  }

  #foreignKeysTo(oid: string): ForeignKey[] {
    return this.#foreignKeys.filter(({ parent }) => rootsOf(parent).includes(oid));
  }

  /** An archived row can lie below a row that is still in its table. */
  async #addLiveRows(isRoot: Sql): Promise<void> {
    const leadsOn = (foreignKey: ForeignKey): boolean =>
      foreignKey.role === "cascade" && rootsOf(foreignKey.child).some((oid) => this.#foreignKeysTo(oid).length > 0);
    const walk = new Walk(this.#tx, this.#graph, { limit: Number.POSITIVE_INFINITY, follows: leadsOn });
    await walk.start([{ rows: { source: this.#graph.root, where: isRoot } }]).toEnd();
    this.#waiting.push(...walk.sets.map(({ table, values }) => ({ oid: rootOf(table).oid, values })));
  }

  async #take(rows: ArchivedRows, where: Sql, alias: string, foreignKey?: ForeignKey): Promise<void> {
    const ids = await this.#select(rows, where, alias, foreignKey ? "ids" : "both");
    if (ids.length > 0) this.matches.push({ rows, ids, foreignKey });
  }

  /** Gives the rows that it has not met yet, and has the search go on below those that were deleted. */
  async #select(rows: ArchivedRows, where: Sql, alias: string, wanted: "ids" | "values" | "both"): Promise<string[]> {
    const { target, shape } = rows;
    const below = wanted === "ids" || shape.update ? [] : this.#foreignKeysTo(target.oid);
    const columns = new Map(below.flatMap(({ pairs }) => pairs.map(({ parent }) => [parent.name, parent])));
    if (wanted === "values" && columns.size === 0) return [];
    const outputs = [...columns.values()].map((column) => `, ${exactValue(column)}::text`).join("");
    const table = rows.asTable(outputs + where.toQuery().text, alias || target.alias);
    const query = sql`SELECT pgdrain_row${raw(outputs)} FROM ${table} WHERE ${where}`;
    const found = await this.#tx.rehearse(() => this.#tx.rows(query), isMisfit);
    if (found instanceof Error) {
      this.#unsearched.add(shape.label);
      return [];
    }
    const fresh = wanted === "ids" ? found : found.filter(([id = ""]) => this.#seen.size < this.#seen.add(id).size);
    const values = [...columns.keys()].map((name, i): [string, string[]] => [
      name,
      fresh.map((row) => row[i + 1] as string),
    ]);
    if (fresh.length > 0 && columns.size > 0) this.#waiting.push({ oid: target.oid, values: new Map(values) });
    return fresh.map(([id]) => id as string);
  }
}
