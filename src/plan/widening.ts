import { isIndexed } from "../catalog/indexes.ts";
import { loadSchema, type Schema } from "../catalog/load.ts";
import type { ForeignKey } from "../catalog/types.ts";
import type { Config } from "../config/schema.ts";
import type { Database } from "../db/database.ts";
import { outwaitLocks } from "../db/locks.ts";
import { tableSizes } from "../drain/forecast/planner.ts";
import { DrainError, type Finding } from "../errors.ts";
import { keyEntry } from "../preflight/follow.ts";
import { keyValues, type ParentKey } from "../rows/parent.ts";
import { parentRoot } from "../rows/root.ts";
import { type Plan, tableFindings } from "./drain.ts";
import { type Entry, withEntries } from "./entries.ts";
import { cureFor, type Example, ownsRows } from "./ownership.ts";
import { type LinkOffer, linkOffers } from "./unlinked.ts";

/** The entries that a drain calls for, and what it comes to with them. */
export interface Widened extends Pick<Plan, "rowsByTable" | "findings"> {
  readonly entries: readonly Entry[];
  readonly schema: Schema;
  /** By label. A key whose rows were not read is absent. */
  readonly rowsByKey: ReadonlyMap<string, number>;
}

/** A guessed link is no reason to scan a larger table. */
const MOST_ROWS_SCANNED = 100_000;

/** Adds links, `follow` and `detach` until what they open up calls for no more. */
export class Widening {
  readonly #db: Database;
  readonly #config: Config;
  readonly #assess: (schema: Schema) => Promise<Plan>;
  /** Every offer so far, by its column. */
  readonly #offers = new Map<string, LinkOffer>();
  readonly #declined = new Set<LinkOffer>();
  readonly #cures = new Map<string, Entry>();
  readonly #key: ParentKey | undefined;
  #schema: Schema;

  constructor(
    db: Database,
    config: Config,
    schema: Schema,
    key: ParentKey | undefined,
    assess: (schema: Schema) => Promise<Plan>,
  ) {
    this.#db = db;
    this.#config = config;
    this.#schema = schema;
    this.#key = key;
    this.#assess = assess;
  }

  /** `first` is the plan with nothing added. Of the keys whose rows a plan reads, only those that do block are cured. */
  async settle(first: Plan, hasRows: boolean): Promise<Widened> {
    let [plan, assessed] = [first, this.#schema];
    for (;;) {
      const blocking = new Set(plan.findings.filter(isBlocker).map(({ key }) => key));
      // Links come first, since one can show that the rows behind a blocking key have an owner.
      let hasGrown = await this.#linkAll();
      if (await this.#cure(({ label }) => blocking.has(label))) {
        hasGrown = true;
        await this.#linkAll();
      }
      const readable = hasRows && hasGrown ? await this.#withoutScans() : assessed;
      const read = new Set(hasRows ? readable.graph.foreignKeys.map(({ id }) => id) : []);
      // What an unread key opens up is unread too, and so is settled by the catalog alone.
      while (await this.#cure((key) => !read.has(key.id) && mustBlock(key))) {
        hasGrown = true;
        await this.#linkAll();
      }
      if (!hasGrown) break;
      assessed = hasRows ? readable : this.#schema;
      plan = await this.#assess(assessed);
    }
    const schema = this.#schema;
    const unread = assessed === schema ? [] : await tableFindings(this.#db, schema);
    const all = [...plan.findings.filter(({ code }) => assessed === schema || code !== "unlinked_column"), ...unread];
    const rowsByKey = new Map<string, number>();
    for (const { key, rows } of plan.edges)
      if (rows !== undefined) rowsByKey.set(key, rows + (rowsByKey.get(key) ?? 0));
    return {
      entries: this.#entries(),
      schema,
      findings: [...new Map(all.map((each) => [each.problem, each])).values()],
      rowsByTable: plan.rowsByTable,
      rowsByKey,
    };
  }

  /** A wildcard stands only where none of its columns is left out. */
  #entries(leftOut: ReadonlySet<LinkOffer> = this.#declined): Entry[] {
    const byLink = Map.groupBy(this.#offers.values(), ({ link }) => JSON.stringify(link));
    const links = [...byLink.values()].flatMap((same): Entry[] => {
      const kept = same.filter((offer) => !leftOut.has(offer));
      if (kept[0] && kept.length === same.length)
        return [{ setting: "links", entry: kept[0].link, labels: kept.map(({ column }) => column) }];
      return kept.map(({ link, own, column }) => ({
        setting: "links",
        entry: { ...link, from: own },
        labels: [column],
      }));
    });
    return [...this.#cures.values(), ...links];
  }

  #load(entries: readonly Entry[] = this.#entries()): Promise<Schema> {
    const { sqlName } = this.#schema.graph.root.table;
    return outwaitLocks(() => loadSchema(this.#db, withEntries(this.#config, entries), [sqlName]));
  }

  /** Says whether it has added anything. */
  async #cure(blocks: (foreignKey: ForeignKey) => boolean): Promise<boolean> {
    const known = this.#cures.size;
    for (const key of this.#schema.graph.foreignKeys) {
      const setting =
        key.origin === "server" && blocks(key) && (await cureFor(this.#db, this.#schema, key, () => this.#example()));
      if (setting) this.#cures.set(key.label, { setting, entry: keyEntry(key), labels: [key.label] });
    }
    if (this.#cures.size === known) return false;
    this.#schema = await this.#load();
    return true;
  }

  async #example(): Promise<Example | undefined> {
    if (this.#key === undefined) return undefined;
    const schema = await this.#withoutScans();
    return { graph: schema.graph, root: parentRoot(schema, keyValues(schema.graph.root.table, this.#key)) };
  }

  /** Says whether it has added anything. */
  async #linkAll(): Promise<boolean> {
    let hasGrown = false;
    while (await this.#link()) hasGrown = true;
    return hasGrown;
  }

  /** Adds the links to the tables that are in the graph now. Says whether there were any. */
  async #link(): Promise<boolean> {
    const { graph, allForeignKeys } = this.#schema;
    const links = allForeignKeys.filter(({ origin }) => origin === "link");
    const offers = await this.#db.readAtLength((tx) => linkOffers(tx, graph, links));
    const fresh = offers.filter(({ column, isLikely }) => isLikely && !this.#offers.has(column));
    if (fresh.length === 0) return false;
    for (const offer of fresh) this.#offers.set(offer.column, offer);
    const trial = await this.#loadValid(fresh);
    const declined = this.#declined.size;
    await this.#db.readAtLength(async (tx) => {
      for (const offer of fresh) {
        const link = trial.graph.foreignKeys.find(({ label }) => label === offer.column);
        if (link && !(await ownsRows(tx, trial, link))) this.#declined.add(offer);
      }
    });
    this.#schema = this.#declined.size > declined ? await this.#load() : trial;
    return fresh.some((offer) => !this.#declined.has(offer));
  }

  /** Declines the offers that a configuration could not hold, such as one between types that do not compare. */
  async #loadValid(fresh: readonly LinkOffer[]): Promise<Schema> {
    const tryLoad = (entries: Entry[]): Promise<Schema | undefined> =>
      this.#load(entries).catch((error) =>
        error instanceof DrainError && error.kind === "usage" ? undefined : Promise.reject(error),
      );
    const schema = await tryLoad(this.#entries());
    if (schema) return schema;
    for (const offer of fresh) this.#declined.add(offer);
    const admit = async (some: readonly LinkOffer[]): Promise<void> => {
      if (await tryLoad(this.#entries(this.#declined.difference(new Set(some)))))
        for (const offer of some) this.#declined.delete(offer);
      else if (some.length > 1)
        for (const half of [some.slice(0, some.length >> 1), some.slice(some.length >> 1)]) await admit(half);
    };
    await admit(fresh);
    return this.#load();
  }

  /** The schema without the suggested links whose rows only a long scan would find. */
  async #withoutScans(): Promise<Schema> {
    const scanned = this.#schema.graph.foreignKeys
      .filter(({ label }) => this.#offers.has(label))
      .map((key) => ({ key, tables: key.child.physicalTables.filter((physical) => !isIndexed(key, physical)) }));
    const sizes = await this.#db.readAtLength((tx) =>
      tableSizes(
        tx,
        scanned.flatMap(({ tables }) => tables),
      ),
    );
    const costly = scanned
      .filter(({ tables }) => tables.reduce((rows, table) => rows + (sizes.get(table) ?? 0), 0) > MOST_ROWS_SCANNED)
      .map(({ key }) => this.#offers.get(key.label) as LinkOffer);
    return costly.length > 0 ? this.#load(this.#entries(this.#declined.union(new Set(costly)))) : this.#schema;
  }
}

function isBlocker({ code }: Finding): boolean {
  return ["protected", "update_fails", "order_dependent"].includes(code);
}

/** Whether any row that holds this key and stays would stop a drain. */
function mustBlock({ role, action, setColumns }: ForeignKey): boolean {
  return role === "protect" || (action === "SET NULL" && setColumns.some(({ notNull }) => notNull));
}
