import { writesTo } from "../catalog/code.ts";
import { isIndexed } from "../catalog/indexes.ts";
import { loadSchema, type Schema, type SchemaRequest } from "../catalog/load.ts";
import { reach } from "../catalog/order.ts";
import { firedTriggers, readTriggerFacts } from "../catalog/read-triggers.ts";
import type { ForeignKey, Table } from "../catalog/types.ts";
import { outwaitLocks } from "../db/locks.ts";
import type { Engine } from "../drain/engine.ts";
import { tableSizes } from "../drain/forecast/planner.ts";
import { DrainError } from "../errors.ts";
import { keyEntry } from "../preflight/follow.ts";
import { type Addition, withEntries } from "./entries.ts";
import { searchReferences } from "./search/search.ts";
import { linkFor, stayingKeys, undecidedColumns, undecidedKeys } from "./undecided.ts";

/** An entry that would delete the rows of one reference. `doubt` says why it is not to be suggested, whatever they are. */
export interface Option extends Addition {
  doubt?: string;
}
export type Options = Map<ForeignKey, Option>;

export const TOO_LARGE = "its table is large and has no index for it";
/** A guessed link is no reason to scan a larger table. */
const MOST_ROWS_SCANNED = 100_000;

/** Undefined if the entries do not go with the configuration, as when they empty a table that a link's `where` reads. */
export function loadWith({ db, config }: Engine, request: SchemaRequest, all: Addition[]): Promise<Schema | undefined> {
  return outwaitLocks(() => loadSchema(db, withEntries(config, all), request)).catch((error) =>
    error instanceof DrainError && error.kind === "usage" ? undefined : Promise.reject(error),
  );
}

/** The tables that lose rows by these cascades. */
export function tablesReached({ graph }: Schema, follows: (key: ForeignKey) => boolean): Set<Table> {
  const isTaken = (key: ForeignKey): boolean => key.role === "cascade" && follows(key);
  const children = (key: ForeignKey): readonly Table[] => (isTaken(key) ? key.child.physicalTables : []);
  return reach(graph.root.physicalTables, (physical) => graph.foreignKeysTo(physical).flatMap(children));
}

const idOf = (key: ForeignKey): string =>
  key.origin === "link" ? JSON.stringify([keyEntry(key), key.parent.table.oid, key.where]) : key.id;

/** Every entry that the catalog calls for, also below other such entries; and the schema with all of them. */
export async function findOptions(engine: Engine, given: Schema): Promise<{ widest: Schema; options: Options }> {
  let [widest, all] = [given, new Map<string, Option>()];
  // As for a policy, without the tombstone, which would refuse a choice that leads back to its table.
  const request: SchemaRequest = { table: [given.graph.root.table.sqlName], policy: {} };
  for (;;) {
    const reached = tablesReached(widest, (key) => key.origin !== "link" || !all.get(idOf(key))?.doubt);
    const grown = new Map([...all, ...(await optionsAt(engine, widest, reached))]);
    for (const { id } of stayingKeys(given)) grown.delete(id);
    const next = grown.size > all.size && (await loadWith(engine, request, [...grown.values()]));
    if (!next) break;
    [widest, all] = [next, grown];
  }
  const { graph } = widest;
  const options: Options = new Map();
  for (const key of graph.foreignKeys) if (all.has(idOf(key))) options.set(key, all.get(idOf(key)) as Option);
  if (options.size === 0) return { widest, options };

  const sizes = await engine.db.readAtLength((tx) => tableSizes(tx, [...graph.doomed]));
  const triggers = await engine.db.readAtLength((tx) => readTriggerFacts(tx, graph, firedTriggers(graph)));
  const code = triggers.map(({ source }) => source).join("\n");
  for (const [key, option] of [...options].filter(([{ origin }]) => origin === "link")) {
    const scanned = key.child.physicalTables.filter((physical) => !isIndexed(key, physical));
    const rows = scanned.reduce((sum, table) => sum + (sizes.get(table) ?? 0), 0);
    // A table that a trigger also deletes from is a copy, and no log.
    if (writesTo(code, "insert into", key.child.table) && !writesTo(code, "delete from", key.child.table))
      option.doubt = "a trigger logs there";
    if (rows > MOST_ROWS_SCANNED) option.doubt = TOO_LARGE;
  }
  return { widest, options };
}

/** For the references to these tables, by `idOf`. */
async function optionsAt({ db }: Engine, schema: Schema, tables: ReadonlySet<Table>): Promise<Map<string, Option>> {
  const options = new Map<string, Option>();
  const search = await db.readAtLength((tx) => searchReferences(tx, schema, tables));
  // Django declares every key alike, whatever its model says.
  if (search.orm === "django") return options;
  const undecided = undecidedKeys(schema);
  for (const key of [...tables].flatMap((physical) => schema.graph.foreignKeysTo(physical))) {
    const fails = key.action === "SET NULL" && key.setColumns.some(({ notNull }) => notNull);
    const doubt = undecided.includes(key) ? undefined : `its ${key.action} is meant to keep them`;
    if (key.origin === "server" && (key.role === "protect" || fails))
      options.set(key.id, { setting: "follow", entry: keyEntry(key), doubt });
  }
  for (const found of undecidedColumns(schema, search).lookalikes) {
    const entry = linkFor(found);
    const doubt = found.certainty === "likely" ? undefined : "the name is only a hint";
    if (entry)
      options.set(JSON.stringify([entry.from, found.target.oid, entry.where]), { setting: "links", entry, doubt });
  }
  return options;
}
