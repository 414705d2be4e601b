import { isDeepStrictEqual } from "node:util";
import { digest } from "../config/digest.ts";
import { type Config, isHeldRows } from "../config/schema.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { catalog } from "../db/sql.ts";
import { LONG_READ_LIMITS } from "../db/transaction.ts";
import { usageError } from "../errors.ts";
import { handsOver, setSetting, validatePlaceholder } from "./detach.ts";
import { areUnchanged, type Fingerprints, fingerprintQuery, shapeOf } from "./fingerprint.ts";
import { declaredForeignKey, roleAmong } from "./foreign-keys.ts";
import { Graph } from "./graph.ts";
import { findTable, resolutionQuery } from "./names.ts";
import type { Place } from "./places.ts";
import { unblankable } from "./protect.ts";
import { readConstraints } from "./read-foreign-keys.ts";
import { readTables } from "./read-tables.ts";
import { resolveRules } from "./rules.ts";
import { assignmentsOf, cannotFail, validateSet, validateSetOrder, withStoredValues } from "./set.ts";
import {
  configuredForeignKeys,
  configuredHolds,
  configuredHooks,
  namedTables,
  type TableLookup,
  type TriggerPolicy,
  triggerPolicy,
} from "./settings.ts";
import { overlaps, wholeTable } from "./tables.ts";
import { belowTombstone, markTombstone, untilBlanked } from "./tombstone.ts";
import type { ForeignKey, Source, Table } from "./types.ts";
import { validateHoldOrder, validateLink, validateLinkOrder, validateWhere } from "./validate.ts";
import { isWildcard } from "./wildcards.ts";

/** The catalog and the configuration, resolved for one table at one moment. */
export interface Schema {
  readonly graph: Graph;
  readonly fingerprints: Fingerprints;
  /** Changes with whatever bears on a preflight: not with a new partition, index or grant. */
  readonly version: string;
  /** The entries of `parents` that it was loaded with. */
  readonly parents: Config["parents"];
  /** The entry of `parents` for this table. */
  readonly parentSettings: Config["parents"][string] | undefined;
  /** The settings that a preflight needs. */
  readonly batchSize: number;
  readonly isFast: boolean;
  readonly acceptsTrigger: TriggerPolicy;
  /** Also the keys beyond the graph, which a longer `follow` would bring in. */
  readonly allForeignKeys: readonly ForeignKey[];
  /** The columns of `ignore`. */
  readonly ignored: readonly Place[];
  readonly tableOf: TableLookup;
  /**
   * Whether `tables` and the partitions and heirs of `parents` are as they were, and its names and wildcard links still
   * stand for the same tables, which no fingerprint shows.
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

export function loadSchema(db: Database, written: Config, request: SchemaRequest): Promise<Schema> {
  const { table, others = [] } = request;
  const load = async (tx: Connection): Promise<Schema> => {
    tx.set("enable_seqscan", "on");
    const { config, ignored } = await resolveRules(tx, written);
    const oids = new Map<string, string>();
    for (const [name, setting] of [table, ...others, ...namedTables(config)]) {
      if (!oids.has(name)) oids.set(name, await findTable(tx, name, setting));
    }
    const tables = await readTables(tx, await withReferencedTables(tx, config, oids), config.fastCascade);
    const byOid = (oid: string | undefined): Table => tables.get(oid ?? "") as Table;
    const tableOf: TableLookup = (name) => byOid(oids.get(name));

    const constraints = await readConstraints(tx, [...tables.keys()]);
    const declared = constraints.map((each) => declaredForeignKey(each, byOid(each.childOid), byOid(each.parentOid)));
    const foreignKeys = configuredForeignKeys(declared, config, tableOf);
    const allForeignKeys = await withRoles(tx, foreignKeys);
    const root = wholeTable(tableOf(table[0]));
    const parentSettings = await checkedParentSettings(tx, config, root, tableOf);
    const graph = await buildGraph(tx, config, tableOf, { root, allForeignKeys, parentSettings, request });

    for (const foreignKey of allForeignKeys) if (foreignKey.isLink) await validateLink(tx, foreignKey, "links");
    for (const { table: name, where } of config.protect.filter(isHeldRows)) {
      const source = wholeTable(tableOf(name));
      await validateWhere(tx, source, where, `protect: the where of ${source.table.label}`);
      await validateHoldOrder(tx, graph, source, where);
    }
    for (const foreignKey of allForeignKeys) if (foreignKey.placeholder) await validatePlaceholder(tx, foreignKey);
    for (const foreignKey of graph.foreignKeys)
      if (foreignKey.isLink && foreignKey.where !== undefined && allForeignKeys.includes(foreignKey))
        await validateLinkOrder(tx, graph, foreignKey);
    for (const foreignKey of graph.foreignKeys)
      if (foreignKey.set) await validateSetOrder(tx, graph, foreignKey, setSetting(foreignKey));
    const namesQuery = resolutionQuery([...oids.keys()]);
    const [versions, resolved] = await tx.all([fingerprintQuery([...graph.tables]), namesQuery], true);
    const fingerprints = new Map(versions?.rows as [string, string][]);
    const names = resolved?.rows[0]?.[0];
    const hasSameLinks = async (): Promise<boolean> =>
      ![written, ...written.extends].some(({ links }) => links.some(isWildcard)) ||
      isDeepStrictEqual(
        config.links,
        (await db.read((later) => resolveRules(later, written), undefined, LONG_READ_LIMITS)).config.links,
      );
    const version = digest([shapeOf(graph), config.allowTriggers, Object.keys(config.hooks)]);
    return {
      graph,
      fingerprints,
      version,
      parents: config.parents,
      parentSettings,
      batchSize: config.batchSize,
      isFast: config.fastCascade,
      acceptsTrigger: triggerPolicy(config, tableOf),
      allForeignKeys,
      ignored,
      tableOf,
      async holdsFor(some, parents): Promise<boolean> {
        const [now, found] = await db.withConnection((later) =>
          later.all([fingerprintQuery(some, parents), namesQuery]),
        );
        return areUnchanged(fingerprints, some, now?.rows ?? []) && found?.rows[0]?.[0] === names && hasSameLinks();
      },
    };
  };
  return db.read(load, undefined, LONG_READ_LIMITS);
}

/** A `follow`, `detach` or `protect` entry names a key by its child, and can be checked only once its parent is loaded too. */
async function withReferencedTables(tx: Connection, config: Config, oids: Map<string, string>): Promise<string[]> {
  const named = [...oids.values()];
  if (config.follow.length + config.detach.length + config.protect.length === 0) return named;
  const referenced = await tx.rows(catalog`
    SELECT DISTINCT confrelid FROM pg_constraint
    WHERE contype = 'f' AND (conrelid = ANY (${named}::oid[]) OR pg_partition_root(conrelid) = ANY (${named}::oid[]))`);
  return [...named, ...referenced.flat()];
}

/** No other name for the same rows, such as a partition's, may get around a guard or a tombstone. */
async function checkedParentSettings(
  tx: Connection,
  config: Config,
  root: Source,
  tableOf: TableLookup,
): Promise<Schema["parentSettings"]> {
  const entries = Object.entries(config.parents).filter(([name]) => overlaps(wholeTable(tableOf(name)), root));
  const [own, twin] = entries.filter(([name]) => tableOf(name) === root.table);
  if (own && twin) {
    throw usageError("invalid_config", `parents: ${own[0]} and ${twin[0]} are one table. Keep one of the entries.`);
  }
  const guarded = entries.find(([, settings]) => settings.where !== undefined || settings.tombstone);
  if (!own && guarded) {
    const problem = `${root.table.sqlName} shares rows with ${guarded[0]}, which has a guard or a tombstone.`;
    throw usageError("guarded_elsewhere", `${problem} Name that table, or list this one in parents too.`);
  }
  if (own) await validateWhere(tx, root, own[1].where, `parents.${own[0]}.where`);
  return own?.[1];
}

async function withRoles(tx: Connection, foreignKeys: readonly ForeignKey[]): Promise<ForeignKey[]> {
  const all: ForeignKey[] = [];
  for (const foreignKey of foreignKeys) {
    const { child, set } = foreignKey;
    if (set) await validateSet(tx, child, set, setSetting(foreignKey));
    const isSetSafe = !set || (!handsOver(foreignKey) && (await cannotFail(tx, child.physicalTables, set)));
    const stored = set && { set: await withStoredValues(tx, child.table, set) };
    all.push({ ...foreignKey, ...stored, role: roleAmong(foreignKey, foreignKeys, isSetSafe) });
  }
  return all;
}

type Parts = Pick<Schema, "allForeignKeys" | "parentSettings"> & { root: Source; request: SchemaRequest };

async function buildGraph(tx: Connection, config: Config, tableOf: TableLookup, parts: Parts): Promise<Graph> {
  const { root, allForeignKeys, parentSettings, request } = parts;
  const held = configuredHolds(config, tableOf);
  const references = [...allForeignKeys, ...held, ...unblankable(allForeignKeys, held)];
  const hooks = configuredHooks(config, tableOf);
  const written = request.policy ? request.policy.set : parentSettings?.tombstone;
  if (!written) return new Graph(root, references, hooks);

  const setting = request.policy ? `${request.table[1]}.set` : `parents.${root.table.settingName}.tombstone`;
  const set = await withStoredValues(tx, root.table, assignmentsOf(root, written, setting, allForeignKeys));
  await validateSet(tx, root, set, setting);
  markTombstone(root, set, setting);
  const othersHooks = hooks.filter(({ source }) => !overlaps(source, root));
  if (request.policy) return new Graph(root, held, othersHooks);
  const below = belowTombstone(root, references, setting).map((foreignKey) => untilBlanked(root, foreignKey));
  const graph = new Graph(root, below, othersHooks);
  await validateSetOrder(tx, graph, { child: root, parent: root, set }, setting);
  return graph;
}
