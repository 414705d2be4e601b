import { canBlock } from "../catalog/foreign-keys.ts";
import type { Schema } from "../catalog/load.ts";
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
import { Census, type CensusPlan, type FoundAt, waysTo } from "./census.ts";
import { type GoesAfterWork, Guards } from "./guards.ts";
import { keysWithPlaceholder, placeholderFindings } from "./placeholders.ts";
import { probeDelete, probeFindings } from "./probe.ts";
import { firesTriggers } from "./rehearse-delete.ts";
import { rehearseTombstone } from "./rehearse-update.ts";
import { type PreflightState, startPreflight } from "./state.ts";

const ROWS_A_STEP = 5_000;

/** What is read once in each slice, before any row. */
interface Facts {
  readonly canWrite: boolean;
  readonly foreignKeysWithRows: readonly ForeignKey[];
}

/** Looks, step by step, for what would make the server refuse the root's DELETE, or a batch of it. Changes nothing. */
export class Preflight {
  readonly #db: Database;
  readonly #schema: Schema;
  readonly #root: Root;
  readonly #state: PreflightState;
  readonly #goesAfterWork: GoesAfterWork;
  readonly #guards: Guards;
  readonly #census: Census;
  #facts: Facts | undefined;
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
    this.#guards = new Guards(schema, state.guards);
    const plan: CensusPlan = {
      graph: schema.graph,
      root,
      limit: ROWS_A_STEP,
      mode: "REPEATABLE READ",
      follows: (foreignKey) => this.#followed.has(foreignKey),
      manner: ({ rows }) => (tablesOf(rows).some(hasDeleteTriggers) ? { lists: true } : {}),
      visit: async (tx, found, roots) => {
        for (const each of found)
          await (state.isWeighing ? this.#weigh(tx, each, roots) : this.#check(tx, each, roots));
      },
    };
    this.#census = new Census(db, plan, state.census);
  }

  /** Says whether all is done. */
  async step(): Promise<boolean> {
    const [db, root, state, guards, { graph }] = [this.#db, this.#root, this.#state, this.#guards, this.#schema];
    const { foreignKeys } = graph;
    const { tombstone } = root.source.table;
    const rehearsesRoot = !!tombstone || tablesOf(root).some(hasDeleteTriggers);
    const roots = async (tx: Connection): Promise<Row[]> => (await findRoot(tx, root)).rows;
    if (!this.#facts) {
      if (!rehearsesRoot && !foreignKeys.some((key) => canBlock(key) || firesTriggers(key))) return true;
      if (keysWithPlaceholder(graph).length > 0) {
        const lacking = await db.readAtLength(async (tx) => placeholderFindings(tx, graph, await roots(tx)));
        this.#note(...lacking);
        if (lacking.length > 0) return true;
      }
      this.#facts = await this.#readFacts();
    }

    this.#followed = this.#stillToRead(this.#facts);
    if (this.#followed.size > 0 && !(await this.#census.step())) return false;
    if (!this.#facts.canWrite) {
      if (rehearsesRoot || foreignKeys.some((key) => key.role === "rewrite" || firesTriggers(key)))
        this.#note(finding("read_only"));
      return true;
    }
    if (guards.hasObjectionsToHear) {
      this.#note(await guards.hear(db, this.#goesAfterWork));
      return false;
    }
    if (!this.#isRefused && !state.isWeighing && state.guards.guarded.length > 0) {
      const asSet = ({ table, ctid }: Row): RowSet => ({ table, ctids: [ctid], values: new Map() });
      this.#note(await db.read(async (tx) => guards.weigh(tx, (await roots(tx)).map(asSet))));
      state.isWeighing = true;
      state.census.stack = undefined;
      return false;
    }
    if (!rehearsesRoot) return true;
    if (tombstone) {
      this.#note(await db.read(async (tx) => rehearseTombstone(tx, root, (await roots(tx)).length), "READ COMMITTED"));
      return true;
    }
    const probed = await db.read(async (tx) => probeDelete(tx, root, (await roots(tx)).length), "READ COMMITTED");
    this.#note(...probeFindings(probed, graph, root.source.table));
    return true;
  }

  get #isRefused(): boolean {
    return errorsAmong(this.#state.findings).length > 0;
  }

  async #readFacts(): Promise<Facts> {
    const open = this.#schema.graph.foreignKeys.filter((foreignKey) => this.#isOpen(foreignKey));
    const facts = { canWrite: true, foreignKeysWithRows: open };
    const read = async (tx: Connection): Promise<void> => {
      takeTurnForLocks(
        tx,
        open.flatMap(({ child }) => child.physicalTables),
      );
      tx.queue(sql`SHOW transaction_read_only`, ({ rows }) => (facts.canWrite = rows[0]?.[0] === "off"));
      const results = await tx.all(open.map(mayHaveRowsQuery), true);
      facts.foreignKeysWithRows = open.filter((_, i) => results[i]?.rows[0]?.[0] === "t");
    };
    await this.#db.read(read, "READ COMMITTED").catch((error) => isTimeout(error) || Promise.reject(error));
    return facts;
  }

  /** Whether more rows of this foreign key could tell something new. */
  #isOpen(foreignKey: ForeignKey): boolean {
    if (canBlock(foreignKey)) return !this.#state.findings.some(({ key }) => key === foreignKey.label);
    return this.#facts?.canWrite !== false && this.#guards.wantsRowsOf(foreignKey);
  }

  #stillToRead({ foreignKeysWithRows }: Facts): Set<ForeignKey> {
    const { graph } = this.#schema;
    if (!this.#state.isWeighing)
      return waysTo(
        graph,
        foreignKeysWithRows.filter((key) => this.#isOpen(key)),
      );
    if (this.#isRefused) return new Set();
    const waiting = graph.foreignKeys.filter(this.#guards.waits);
    const toParents = waysTo(graph, waiting).difference(new Set(waiting));
    return toParents.union(waysTo(graph, foreignKeysWithRows.filter(this.#guards.mayBlock)));
  }

  async #weigh(tx: Connection, found: FoundAt, roots: readonly Row[]): Promise<void> {
    if (this.#isRefused) return;
    this.#note(await (goes(found) ? this.#guards.weigh(tx, found.sets) : this.#guards.findBlocking(tx, roots, found)));
  }

  async #check(tx: Connection, { foreignKey, sets, depth }: FoundAt, roots: readonly Row[]): Promise<void> {
    if (!foreignKey || !this.#isOpen(foreignKey)) return;
    if (canBlock(foreignKey)) {
      const rows = sets.flatMap(rowsOf);
      return this.#note(await blockingFinding(tx, this.#schema, roots, { foreignKey, rows, depth }));
    }
    for (const set of sets) {
      const others = filterSet(set, (ctid) => !roots.some(({ id }) => id === set.table.oid + ctid));
      await this.#guards.rehearse(tx, roots, foreignKey, others);
    }
  }

  #note(...findings: (Finding | undefined)[]): void {
    this.#state.findings.push(...findings.filter((each) => each !== undefined));
  }
}

/** The whole preflight at once. */
export async function preflightFindings(db: Database, schema: Schema, root: Root): Promise<Finding[]> {
  const state = startPreflight();
  await stepToEnd(new Preflight(db, schema, root, state));
  return state.findings;
}
