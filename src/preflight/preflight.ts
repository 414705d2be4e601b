import { z } from "zod";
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
import { errorsAmong, type Finding, type FindingCode, finding } from "../findings/catalogue.ts";
import { goes, type Manner, type Step } from "../rows/level-query.ts";
import { takeTurnForLocks } from "../rows/lock-table.ts";
import { findRoot, type Root } from "../rows/root.ts";
import { filterSet, type Row, rowsOf } from "../rows/row.ts";
import { tablesOf } from "../rows/select.ts";
import { blockingFinding, mayBeHeldQuery } from "./blocking.ts";
import { Census, censusStateSchema, type Level } from "./census.ts";
import { type GoesAfterWork, Guards, guardsSchema } from "./guards.ts";
import { keysWithPlaceholder, placeholderFindings } from "./placeholders.ts";
import { probeDelete, probeFindings } from "./probe.ts";

const findingSchema = z.object({
  // A newer version may have saved a code that this one does not know.
  code: z.string() as z.ZodType<FindingCode>,
  severity: z.enum(["error", "warning"]),
  problem: z.string(),
  remedy: z.string(),
  key: z.string().optional(),
});

export const preflightStateSchema = z.object({
  findings: z.array(findingSchema),
  census: censusStateSchema,
  guards: guardsSchema.prefault({}),
  /** A second census sees whether the rows that go only by cascade fit in their parents' batches. */
  waitingCensus: censusStateSchema.default(() => ({})),
});
export type PreflightState = z.infer<typeof preflightStateSchema>;

export function startPreflight(): PreflightState {
  return preflightStateSchema.parse({ findings: [], census: {} });
}

const ROWS_A_STEP = 5_000;

const OBSTACLES: readonly FindingCode[] = [
  "missing_grant",
  "row_security",
  "rule",
  "foreign_table",
  "replica_session",
  "compressed_chunks",
  "citus_table",
  "no_placeholder",
];

/** Whether the rows can be read and their changes rehearsed, given what the catalog showed. */
export function canReadRows(schemaFindings: readonly Finding[]): boolean {
  return !schemaFindings.some(({ code }) => OBSTACLES.includes(code));
}

type Visit = (tx: Connection, level: Level, roots: readonly Row[]) => Promise<void>;

/** Looks, step by step, for what would make the server refuse the root's DELETE, or a batch of it. Changes nothing. */
export class Preflight {
  readonly #db: Database;
  readonly #schema: Schema;
  readonly #root: Root;
  readonly #state: PreflightState;
  readonly #goesAfterWork: GoesAfterWork;
  readonly #guards: Guards;
  readonly #census: Census;
  readonly #waitingCensus: Census;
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
    this.#census = this.#censusFor(state.census, (tx, level, roots) => this.#check(tx, level, roots));
    this.#waitingCensus = this.#censusFor(state.waitingCensus, (tx, level) => this.#weigh(tx, level));
  }

  /** Says whether all is done. */
  async step(): Promise<boolean> {
    const { foreignKeys } = this.#schema.graph;
    const { findings, waitingCensus } = this.#state;
    const rootHasTriggers = tablesOf(this.#root).some(hasDeleteTriggers);
    if (
      !this.#facts &&
      !rootHasTriggers &&
      !foreignKeys.some((foreignKey) => canBlock(foreignKey) || foreignKey.child.physicalTables.some(hasDeleteTriggers))
    )
      return true;
    if (!this.#facts && (await this.#lacksPlaceholder())) return true;
    this.#facts ??= await this.#readFacts();

    this.#follow(this.#facts.foreignKeysWithRows.filter((foreignKey) => this.#isOpen(foreignKey)));
    if (this.#followed.size > 0 && !(await this.#census.step())) return false;
    if (!this.#facts.canWrite) {
      if (
        rootHasTriggers ||
        foreignKeys.some((foreignKey) => foreignKey.role === "rewrite" || this.#guards.wantsRowsOf(foreignKey))
      )
        findings.push(finding("read_only"));
      return true;
    }
    if (this.#guards.hasObjectionsToHear) {
      this.#note(await this.#guards.hear(this.#db, this.#goesAfterWork));
      return false;
    }

    if (errorsAmong(findings).length === 0 && foreignKeys.some(this.#guards.waits)) {
      if (!waitingCensus.stack) await this.#db.read((tx) => this.#weighRoot(tx));
      this.#follow(foreignKeys.filter(this.#guards.waits), this.#guards.waits);
      if (!(await this.#waitingCensus.step())) return false;
    }
    if (rootHasTriggers) findings.push(...(await this.#db.read((tx) => this.#probeRoot(tx), "READ COMMITTED")));
    return true;
  }

  async #lacksPlaceholder(): Promise<boolean> {
    const { graph } = this.#schema;
    if (keysWithPlaceholder(graph).length === 0) return false;
    const findings = await this.#db.readAtLength(async (tx) =>
      placeholderFindings(tx, graph, (await findRoot(tx, this.#root)).rows),
    );
    this.#state.findings.push(...findings);
    return findings.length > 0;
  }

  async #readFacts(): Promise<{ canWrite: boolean; foreignKeysWithRows: ForeignKey[] }> {
    const foreignKeys = this.#schema.graph.foreignKeys.filter((foreignKey) => this.#isOpen(foreignKey));
    const queries = foreignKeys.map((foreignKey) =>
      canBlock(foreignKey) ? mayBeHeldQuery(foreignKey) : sql`SELECT EXISTS (SELECT FROM ${from(foreignKey.child)})`,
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

  #follow(foreignKeys: readonly ForeignKey[], isLeftOut: (foreignKey: ForeignKey) => boolean = () => false): void {
    const { graph } = this.#schema;
    const into = (foreignKey: ForeignKey): ForeignKey[] => [
      ...new Set(foreignKey.parent.physicalTables.flatMap((physical) => graph.foreignKeysFrom(physical))),
    ];
    const all = reach(foreignKeys, (foreignKey) => into(foreignKey).filter(({ role }) => role === "cascade"));
    this.#followed = new Set([...all].filter((foreignKey) => !isLeftOut(foreignKey)));
  }

  #censusFor(state: PreflightState["census"], visit: Visit): Census {
    const plan = {
      graph: this.#schema.graph,
      root: this.#root,
      limit: ROWS_A_STEP,
      mode: "REPEATABLE READ" as const,
      follows: (foreignKey: ForeignKey): boolean => this.#followed.has(foreignKey),
      manner: ({ rows }: Step): Partial<Manner> => (tablesOf(rows).some(hasDeleteTriggers) ? { lists: true } : {}),
      visit: async (tx: Connection, levels: readonly Level[], roots: readonly Row[]): Promise<void> => {
        for (const level of levels) await visit(tx, level, roots);
      },
    };
    return new Census(this.#db, plan, state);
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

  async #weigh(tx: Connection, { found }: Level): Promise<void> {
    for (const { table, ctids } of found.filter(goes).flatMap(({ sets }) => sets))
      if (errorsAmong(this.#state.findings).length === 0) this.#note(await this.#guards.weigh(tx, table, ctids));
  }

  async #weighRoot(tx: Connection): Promise<void> {
    for (const { table, ctid } of (await findRoot(tx, this.#root)).rows)
      this.#note(await this.#guards.weigh(tx, table, [ctid]));
  }

  async #probeRoot(tx: Connection): Promise<Finding[]> {
    const { rows } = await findRoot(tx, this.#root);
    return probeFindings(await probeDelete(tx, this.#root, rows.length), this.#schema.graph, this.#root.source.table);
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
