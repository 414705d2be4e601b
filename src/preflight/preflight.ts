import { from } from "../catalog/expressions.ts";
import { canBlock } from "../catalog/foreign-keys.ts";
import type { Schema } from "../catalog/load.ts";
import { reach } from "../catalog/order.ts";
import { hasDeleteTriggers } from "../catalog/tables.ts";
import type { ForeignKey } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { isTimeout } from "../db/errors.ts";
import { stepToEnd } from "../db/locks.ts";
import { sql } from "../db/sql.ts";
import { errorsAmong, type Finding, finding } from "../findings/catalogue.ts";
import { goes } from "../rows/level-query.ts";
import { takeTurnForLocks } from "../rows/lock-table.ts";
import { findRoot, type Root } from "../rows/root.ts";
import { filterSet, type Row, type RowSet, rowsOf } from "../rows/row.ts";
import { tablesOf } from "../rows/select.ts";
import { blockingFinding, mayHaveRowsQuery } from "./blocking.ts";
import { Census, type CensusPlan, type Level } from "./census.ts";
import { type GoesAfterWork, Guards } from "./guards.ts";
import { keysWithPlaceholder, placeholderFindings } from "./placeholders.ts";
import { probeDelete, probeFindings } from "./probe.ts";
import { type PreflightState, startPreflight } from "./state.ts";

const ROWS_A_STEP = 5_000;

/** Looks, step by step, for what would make the server refuse the root's DELETE, or a batch of it. Changes nothing. */
export class Preflight {
  readonly #db: Database;
  readonly #schema: Schema;
  readonly #root: Root;
  readonly #state: PreflightState;
  readonly #goesAfterWork: GoesAfterWork;
  readonly #guards: Guards;
  readonly #census: Census;
  #facts: { canWrite: boolean; foreignKeysWithRows: ForeignKey[] } | undefined;
  /** The foreign keys whose rows matter, and the cascades that lead there. Nothing else is read. */
  #followed = new Set<ForeignKey>();

  /** Moves `state` on in place; the findings gather there. */
  constructor(
    db: Database,
    schema: Schema,
    root: Root,
    state: PreflightState,
    goesAfterWork: GoesAfterWork = async () => undefined,
  ) {
    this.#db = db;
    this.#schema = schema;
    this.#root = root;
    this.#state = state;
    this.#goesAfterWork = goesAfterWork;
    this.#guards = new Guards(schema.graph, schema.batchSize, state.guards);
    const plan: CensusPlan = {
      graph: schema.graph,
      root,
      limit: ROWS_A_STEP,
      mode: "REPEATABLE READ",
      follows: (foreignKey) => this.#followed.has(foreignKey),
      manner: ({ rows }) => (tablesOf(rows).some(hasDeleteTriggers) ? { lists: true } : {}),
      visit: async (tx, levels, roots) => {
        for (const level of levels) {
          if (state.isWeighing)
            await this.#weigh(
              tx,
              level.found.filter(goes).flatMap(({ sets }) => sets),
            );
          else await this.#check(tx, level, roots);
        }
      },
    };
    this.#census = new Census(db, plan, state.census);
  }

  /** Says whether all is done. */
  async step(): Promise<boolean> {
    const [db, root, state, guards, { graph }] = [this.#db, this.#root, this.#state, this.#guards, this.#schema];
    const { foreignKeys } = graph;
    const rootHasTriggers = tablesOf(root).some(hasDeleteTriggers);
    const roots = async (tx: Connection): Promise<Row[]> => (await findRoot(tx, root)).rows;
    if (!this.#facts) {
      const matters = (key: ForeignKey): boolean => canBlock(key) || key.child.physicalTables.some(hasDeleteTriggers);
      if (!rootHasTriggers && !foreignKeys.some(matters)) return true;
      const placeholders = async (tx: Connection): Promise<Finding[]> =>
        placeholderFindings(tx, graph, await roots(tx));
      const lacking = keysWithPlaceholder(graph).length > 0 ? await db.readAtLength(placeholders) : [];
      state.findings.push(...lacking);
      if (lacking.length > 0) return true;
      this.#facts = await this.#readFacts();
    }

    const open = this.#facts.foreignKeysWithRows.filter((foreignKey) => this.#isOpen(foreignKey));
    this.#followed = state.isWeighing
      ? this.#waysTo(foreignKeys.filter(guards.waits), guards.waits)
      : this.#waysTo(open);
    const isSettled = state.isWeighing && errorsAmong(state.findings).length > 0;
    if (this.#followed.size > 0 && !isSettled && !(await this.#census.step())) return false;
    if (!this.#facts.canWrite) {
      if (rootHasTriggers || foreignKeys.some((key) => key.role === "rewrite" || guards.wantsRowsOf(key)))
        this.#note(finding("read_only"));
      return true;
    }
    if (guards.hasObjectionsToHear) {
      this.#note(await guards.hear(db, this.#goesAfterWork));
      return false;
    }
    if (errorsAmong(state.findings).length === 0) this.#note(guards.findImpasse(this.#facts.foreignKeysWithRows));
    if (!state.isWeighing && errorsAmong(state.findings).length === 0 && foreignKeys.some(guards.waits)) {
      await db.read(async (tx) =>
        this.#weigh(
          tx,
          (await roots(tx)).map(({ table, ctid }) => ({ table, ctids: [ctid] })),
        ),
      );
      state.isWeighing = true;
      state.census.stack = undefined;
      return false;
    }
    if (!rootHasTriggers) return true;
    const probed = await db.read(async (tx) => probeDelete(tx, root, (await roots(tx)).length), "READ COMMITTED");
    state.findings.push(...probeFindings(probed, graph, root.source.table));
    return true;
  }

  async #readFacts(): Promise<{ canWrite: boolean; foreignKeysWithRows: ForeignKey[] }> {
    const foreignKeys = this.#schema.graph.foreignKeys.filter((foreignKey) => this.#isOpen(foreignKey));
    const queries = foreignKeys.map((foreignKey) =>
      canBlock(foreignKey) ? mayHaveRowsQuery(foreignKey) : sql`SELECT EXISTS (SELECT FROM ${from(foreignKey.child)})`,
    );
    let canWrite = true;
    const read = async (tx: Connection): Promise<ForeignKey[]> => {
      takeTurnForLocks(
        tx,
        foreignKeys.flatMap(({ child }) => child.physicalTables),
      );
      tx.queue(sql`SHOW transaction_read_only`, ({ rows }) => (canWrite = rows[0]?.[0] === "off"));
      const results = await tx.all(queries, true);
      return foreignKeys.filter((_, i) => results[i]?.rows[0]?.[0] === "t");
    };
    const foreignKeysWithRows = await this.#db
      .read(read, "READ COMMITTED")
      .catch((error) => (isTimeout(error) ? foreignKeys : Promise.reject(error)));
    return { canWrite, foreignKeysWithRows };
  }

  #isOpen(foreignKey: ForeignKey): boolean {
    if (canBlock(foreignKey)) return !this.#state.findings.some(({ key }) => key === foreignKey.label);
    return this.#facts?.canWrite !== false && this.#guards.wantsRowsOf(foreignKey);
  }

  #waysTo(
    foreignKeys: readonly ForeignKey[],
    isLeftOut: (foreignKey: ForeignKey) => boolean = () => false,
  ): Set<ForeignKey> {
    const { graph } = this.#schema;
    const into = (foreignKey: ForeignKey): ForeignKey[] => [
      ...new Set(foreignKey.parent.physicalTables.flatMap((physical) => graph.foreignKeysFrom(physical))),
    ];
    const all = reach(foreignKeys, (foreignKey) => into(foreignKey).filter(({ role }) => role === "cascade"));
    return new Set([...all].filter((foreignKey) => !isLeftOut(foreignKey)));
  }

  async #check(tx: Connection, { found, depth }: Level, roots: readonly Row[]): Promise<void> {
    const rootIds = new Set(roots.map(({ id }) => id));
    for (const { foreignKey, sets } of found) {
      if (!foreignKey || !this.#isOpen(foreignKey)) continue;
      if (canBlock(foreignKey))
        this.#note(await blockingFinding(tx, this.#schema, roots, { foreignKey, rows: sets.flatMap(rowsOf), depth }));
      for (const set of canBlock(foreignKey) ? [] : sets) {
        const others = filterSet(set, (ctid) => !rootIds.has(set.table.oid + ctid));
        if (others.ctids.length > 0) await this.#guards.rehearse(tx, foreignKey, others);
      }
    }
  }

  async #weigh(tx: Connection, sets: readonly Pick<RowSet, "table" | "ctids">[]): Promise<void> {
    for (const { table, ctids } of sets)
      if (errorsAmong(this.#state.findings).length === 0) this.#note(await this.#guards.weigh(tx, table, ctids));
  }

  #note(found: Finding | undefined): void {
    if (found) this.#state.findings.push(found);
  }
}

/** The whole preflight at once. */
export async function preflightFindings(db: Database, schema: Schema, root: Root): Promise<Finding[]> {
  const state = startPreflight();
  await stepToEnd(new Preflight(db, schema, root, state));
  return state.findings;
}
