import { columnValues, fromPhysical } from "../../catalog/expressions.ts";
import type { Graph } from "../../catalog/graph.ts";
import { hasDeleteTriggers } from "../../catalog/tables.ts";
import type { Hook, Table } from "../../catalog/types.ts";
import type { HookRow } from "../../config/hooks.ts";
import type { Connection } from "../../db/connection.ts";
import { sql } from "../../db/sql.ts";
import { atCtids, type RowSet } from "../../rows/row.ts";
import { type PhysicalSelection, rowsQuery } from "../../rows/select.ts";
import type { Walk } from "../../rows/walk.ts";
import { Rollback } from "../batch/rollback.ts";
import type { Executed, Limits } from "../batch/types.ts";
import { runBeforeDelete } from "./before-delete.ts";

/** Gives one batch's rows to their hooks, and notes in `executed` that it has. */
export class BatchHooks {
  readonly #tx: Connection;
  readonly #graph: Graph;
  readonly #limits: Limits;
  readonly #executed: Executed;
  readonly #values = new Map<Table, Map<Hook, string[][]>>();

  constructor(tx: Connection, graph: Graph, limits: Limits, executed: Executed) {
    this.#tx = tx;
    this.#graph = graph;
    this.#limits = limits;
    this.#executed = executed;
  }

  /** Reads the values that the hooks ask for, before any of these rows changes. Throws a rollback if they are too large. */
  async read(walk: Walk, sets: ReadonlyMap<Table, RowSet[]>): Promise<void> {
    const executed = this.#executed;
    for (const [physical, own] of sets) {
      const hooks = this.#graph.hooksOn(physical);
      if (hooks.length > 0)
        executed.hooked.set(
          physical,
          own.reduce((rows, { ctids }) => rows + ctids.length, 0),
        );
    }
    executed.hookBytes = walk.found.reduce((sum, { hookBytes }) => sum + hookBytes, 0);
    const isOneRow = executed.hooked.size === 1 && executed.hooked.values().next().value === 1;
    if (executed.hookBytes > this.#limits.hookBytes && !isOneRow) throw new Rollback("too_many_bytes");

    for (const physical of executed.hooked.keys()) {
      const byHook = new Map<Hook, string[][]>();
      const place = atCtids(sets.get(physical)?.flatMap(({ ctids }) => ctids) ?? []);
      for (const hook of this.#graph.hooksOn(physical))
        this.#tx.queue(
          sql`SELECT ${columnValues(hook.columns)} FROM ${fromPhysical(physical)} WHERE ${place}`,
          ({ rows }) => byHook.set(hook, rows),
        );
      this.#values.set(physical, byHook);
    }
    if (executed.hooked.size > 0) await this.#tx.flush();
  }

  /**
   * Calls each hook once for all its partitions among `selections`, and gives those that still need their DELETE.
   * A hook may have sent it, and a trigger could tell a second one.
   */
  async call(selections: readonly PhysicalSelection[], beforeCall: () => void): Promise<PhysicalSelection[]> {
    const hooks = new Set(selections.flatMap(({ physical }) => this.#graph.hooksOn(physical)));
    const called = new Set<Hook>();
    for (const hook of hooks) {
      const values = selections.flatMap(({ physical }) => this.#values.get(physical)?.get(hook) ?? []);
      if (values.length === 0) continue;
      const named = (): HookRow[] =>
        values.map((row) => ({
          ...Object.fromEntries(hook.columns.map(({ name }, i) => [name, row[i] ?? null])),
          ...(hook.tenant && { pgdrain_schema: hook.tenant.schema }),
        }));
      if (hook.afterDelete) this.#executed.deliveries.push({ hook: hook.name, rows: named() });
      if (!hook.beforeDelete) continue;
      called.add(hook);
      beforeCall();
      await runBeforeDelete(this.#tx, hook, named(), this.#limits.milliseconds);
    }
    const doubtful = selections.filter(
      ({ physical }) => hasDeleteTriggers(physical) && this.#graph.hooksOn(physical).some((hook) => called.has(hook)),
    );
    const left = doubtful.length > 0 ? await this.#tx.all(doubtful.map((rows) => sql`${rowsQuery(rows)} LIMIT 1`)) : [];
    return selections.filter((rows) => left[doubtful.indexOf(rows)]?.rowCount !== 0);
  }
}
