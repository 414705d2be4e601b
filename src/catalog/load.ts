import { isDeepStrictEqual } from "node:util";
import { digest } from "../config/digest.ts";
import type { Config } from "../config/schema.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { LONG_READ_LIMITS } from "../db/transaction.ts";
import { bindEntries, isShared } from "./bind.ts";
import { type Entry, entriesOf, isWildcard } from "./entries.ts";
import { areUnchanged, type Fingerprints, fingerprintQuery, shapeOf } from "./fingerprint.ts";
import { Graph } from "./graph.ts";
import { applyRules, type LoadedRules } from "./load-rules.ts";
import { findTables, resolutionQuery, splitName } from "./names.ts";
import { type Parent, parentsOver } from "./parents.ts";
import { configuredHolds, unblankable } from "./protect.ts";
import { requireReadsInTime } from "./read-order.ts";
import { type Rules, resolveRules } from "./rules.ts";
import { assignmentsOf, validateSet, withStoredValues } from "./set.ts";
import { overlaps, wholeTable } from "./tables.ts";
import { belowTombstone, markTombstone, untilBlanked } from "./tombstone.ts";
import type { Table } from "./types.ts";

/** The catalog and the configuration, resolved for one table at one moment. */
export interface Schema extends LoadedRules {
  readonly graph: Graph;
  readonly fingerprints: Fingerprints;
  /** Changes with whatever bears on a preflight: not with a new partition, index or grant. */
  readonly version: string;
  /** The entries of `parents` whose table shares rows with this one. */
  readonly parents: readonly Parent[];
  /** The entry of `parents` for this table. */
  readonly parentSettings: Parent["settings"] | undefined;
  /** The settings that a preflight needs. */
  readonly batchSize: number;
  readonly isFast: boolean;
  /**
   * Whether `tables` and the partitions and heirs of `parents` are as they were, and its names, patterns and wildcards
   * still stand for the same tables, which no fingerprint shows.
   */
  holdsFor(tables: readonly Table[], parents: readonly Table[]): Promise<boolean>;
}

/** A table to load the schema for, and further tables that the same work names. Each comes with its setting. */
export interface SchemaRequest {
  readonly table: [name: string, setting?: string];
  readonly others?: [name: string, setting: string][];
  /** For a policy, which has its own `set` or none, whatever `tombstone` its table has as a parent. */
  readonly policy?: { readonly set?: Record<string, string> };
}

type Resolved = LoadedRules & Pick<Schema, "graph" | "parents" | "parentSettings">;

export function loadSchema(db: Database, config: Config, request: SchemaRequest): Promise<Schema> {
  const bind = (tx: Connection, schemas: string[]): Promise<Entry[]> => bindEntries(tx, entriesOf(config), schemas);
  const load = async (tx: Connection): Promise<Schema> => {
    const wanted = [request.table, ...(request.others ?? [])].map(([name, setting]) => ({ name, setting }));
    const found = await findTables(tx, wanted);
    const oids = new Map(found.map(({ name, oid }) => [name, oid]));

    // Only the graph shows which schemas it reaches, and their rules can lead further.
    let reached = [found[0]?.schema as string];
    let bound = await bind(tx, reached);
    for (;;) {
      const rules = await resolveRules(tx, bound);
      const resolved = await resolve(tx, rules, await applyRules(tx, rules, oids, config.fastCascade), request);
      const schemas = [...resolved.graph.tables].map(({ sqlName }) => splitName(sqlName)[0] as string);
      const earlier = { reached, bound };
      reached = [...new Set([...reached, ...schemas])];
      if (reached.length > earlier.reached.length) bound = await bind(tx, reached);
      if (bound.length !== earlier.bound.length) continue;

      const canGrow = bound.some(isWildcard) || isShared(entriesOf(config), reached);
      const hasSameRules = async (later: Connection): Promise<boolean> =>
        isDeepStrictEqual((await resolveRules(later, await bind(later, reached))).entries, rules.entries);
      const names = [...oids, ...rules.oids].filter(([name, oid]) => resolved.tables.has(oid) || !name.includes("."));
      const namesQuery = resolutionQuery(names.map(([name]) => name));
      const [versions, meanings] = await tx.all([fingerprintQuery([...resolved.graph.tables]), namesQuery], true);
      const fingerprints = new Map(versions?.rows as [string, string][]);
      return {
        ...resolved,
        fingerprints,
        version: digest([shapeOf(resolved.graph), config.allowTriggers, Object.keys(config.hooks)]),
        batchSize: config.batchSize,
        isFast: config.fastCascade,
        async holdsFor(some, parents): Promise<boolean> {
          const queries = some.length + parents.length > 0 ? [fingerprintQuery(some, parents)] : [];
          const [meant, now] = await db.withConnection((later) => later.all([namesQuery, ...queries]));
          if (!areUnchanged(fingerprints, some, now?.rows ?? [])) return false;
          return meant?.rows[0]?.[0] === meanings?.rows[0]?.[0] && (!canGrow || db.readAtLength(hasSameRules));
        },
      };
    }
  };
  return db.read(load, undefined, LONG_READ_LIMITS);
}

async function resolve(tx: Connection, rules: Rules, loaded: LoadedRules, request: SchemaRequest): Promise<Resolved> {
  const { allForeignKeys, heldRows, hooks } = loaded;
  const { table, policy } = request;
  const root = wholeTable(loaded.tableOf(table[0]));
  const parents = await parentsOver(tx, rules, loaded.tables.values(), root);
  const parentSettings = parents.find((parent) => parent.table === root.table)?.settings;
  const held = heldRows.flatMap(configuredHolds);
  let references = [...allForeignKeys, ...held, ...unblankable(allForeignKeys, held)];

  const written = policy ? policy.set : parentSettings?.tombstone;
  const setting = policy ? `${table[1]}.set` : `parents.${root.table.settingName}.tombstone`;
  if (written) {
    const set = await withStoredValues(tx, root.table, assignmentsOf(root, written, setting, allForeignKeys));
    await validateSet(tx, root, set, setting);
    markTombstone(root, set, setting);
    references = policy ? held : belowTombstone(root, references, setting).map((key) => untilBlanked(root, key));
  }
  const graph = new Graph(root, references, written ? hooks.filter(({ source }) => !overlaps(source, root)) : hooks);
  await requireReadsInTime(tx, graph, loaded, setting);
  return { ...loaded, graph, parents, parentSettings };
}
