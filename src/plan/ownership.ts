import type { Graph } from "../catalog/graph.ts";
import { reach } from "../catalog/order.ts";
import { overlaps } from "../catalog/tables.ts";
import type { ForeignKey, Source, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { stepToEnd } from "../db/locks.ts";
import { total } from "../drain/counts.ts";
import { Census, type CensusPlan } from "../preflight/census.ts";
import { CtidSet } from "../rows/ctid-set.ts";
import { findParents, type Lookup } from "../rows/references.ts";
import type { Root } from "../rows/root.ts";
import { byTable, describeRow, type Row, rowsOf } from "../rows/row.ts";
import { keyOfRow } from "../rows/select.ts";

// The test for a suggestion: nothing that it would delete may also point at another row of the parent's table.

const ROWS_A_STEP = 25_000;
/** An entry that has failed the test can lead to the whole database. */
const MOST_ROWS_IN_VAIN = 100_000;

/** A graph that has every entry. `follows` says which of its cascades to reckon with. */
type Trial = Pick<CensusPlan, "graph" | "follows">;

/** What one entry would delete, with all that lies below. */
export interface Effect {
  readonly rowsByTable: Record<string, number>;
  /** Another row of the parent's table, at which one of them points. */
  otherParent?: string;
  isCutOff?: boolean;
}

const isNullable = ({ pairs }: ForeignKey): boolean => pairs.some(({ child }) => !child.notNull && !child.generatedAs);

/** Its rows cannot be without their parent. */
const isRequired = (key: ForeignKey): boolean =>
  (key.action === "CASCADE" && !key.isLink) || (!isNullable(key) && key.setColumns.length === 0);

const keysFrom = (graph: Graph, source: Source): ForeignKey[] =>
  source.physicalTables.flatMap((each) => graph.foreignKeysFrom(each));
const keysTo = (graph: Graph, source: Source): ForeignKey[] =>
  source.physicalTables.flatMap((each) => graph.foreignKeysTo(each));
const keysBelow = ({ graph, follows }: Trial, entry: ForeignKey): Set<ForeignKey> =>
  reach([entry], ({ child }) => keysTo(graph, child).filter(follows));

/** An optional key from rows that have an owner already, or that own the parent. `detach` is its cure. */
export function isCrossReference(graph: Graph, key: ForeignKey): boolean {
  const hasOwner = keysFrom(graph, key.child).some((other) => other !== key && isRequired(other));
  const ownsParent = keysFrom(graph, graph.root).some(
    (other) => isRequired(other) && overlaps(other.parent, key.child),
  );
  return (
    isNullable(key) && (hasOwner || ownsParent || [key.parent, graph.root].some((each) => overlaps(key.child, each)))
  );
}

/** Why an entry is not to be suggested. It applies to later drains too, for which today's rows cannot always vouch. */
export function doubtAbout(trial: Trial, key: ForeignKey, effect: Effect | undefined): string | undefined {
  const { graph } = trial;
  if (effect?.otherParent) return `some belong to ${effect.otherParent} too`;
  const dependents = [...keysBelow(trial, key), ...(isNullable(key) ? keysTo(graph, key.child) : [])];
  if (dependents.some(({ child, origin }) => origin !== "hold" && overlaps(child, graph.root)))
    return `rows of ${graph.root.table.label} can depend on them`;
  const isDirect = ({ parent }: ForeignKey): boolean => overlaps(parent, graph.root);
  const rivals = keysFrom(graph, key.child).filter(
    (other) => other.label !== key.label && !overlaps(other.child, other.parent),
  );
  const isUnproven =
    effect && total(effect.rowsByTable) === 0 ? rivals.length > 0 : key.origin === "link" && rivals.some(isDirect);
  return isUnproven && !isDirect(key) ? "another of their keys may say whose they are" : undefined;
}

/** By foreign key, the rows from which it leads up to no other row of the parent's table. That holds for every entry. */
export type Cleared = Map<ForeignKey, CtidSet>;

export async function testOwnership(
  db: Database,
  trial: Trial,
  root: Root,
  entry: ForeignKey,
  cleared: Cleared,
): Promise<Effect> {
  const { graph } = trial;
  const below = keysBelow(trial, entry);
  const ways = reach([entry], ({ parent }) => keysFrom(graph, parent).filter(trial.follows));
  const effect: Effect = { rowsByTable: {} };
  const seen = new CtidSet();
  const read = (keys: ReadonlySet<ForeignKey>, visit: CensusPlan["visit"]): Promise<void> => {
    const follows = (key: ForeignKey): boolean => keys.has(key) && !effect.isCutOff;
    const manner: CensusPlan["manner"] = () => ({ lists: true });
    return stepToEnd(new Census(db, { graph, root, limit: ROWS_A_STEP, follows, manner, visit }, {}));
  };
  // In a cycle, some of what lies below the entry goes without it too.
  if (ways.intersection(below).size > 1 || overlaps(entry.child, entry.parent)) {
    await read(ways.union(below).difference(new Set([entry])), (_, found) => {
      for (const { sets } of found) for (const row of sets.flatMap(rowsOf)) seen.add(row);
    });
  }
  await read(ways.union(below), async (tx, found, roots) => {
    for (const row of roots) seen.add(row);
    for (const { foreignKey, sets } of found) {
      if (!foreignKey || !below.has(foreignKey)) continue;
      const rows = sets.flatMap(rowsOf).filter((row) => !seen.has(row));
      effect.otherParent ??= await findOtherParent(tx, graph, { rows, arrival: foreignKey, roots }, cleared);
      for (const { table } of rows.filter((row) => seen.add(row)))
        effect.rowsByTable[table.label] = (effect.rowsByTable[table.label] ?? 0) + 1;
    }
    effect.isCutOff = !!effect.otherParent && total(effect.rowsByTable) > MOST_ROWS_IN_VAIN;
  });
  return effect;
}

/** The keys that say whose a row is: those that it cannot be without, or else any that does not let go of it. */
function ownerKeys(keys: readonly ForeignKey[]): ForeignKey[] {
  const upward = keys.filter(({ child, parent, setColumns }) => !overlaps(child, parent) && setColumns.length === 0);
  return upward.some(isRequired) ? upward.filter(isRequired) : upward;
}

/** Goes up from `rows` by any key to the parent's table, and by their owners; but not by the key that has led to them. */
async function findOtherParent(
  tx: Connection,
  graph: Graph,
  { rows, arrival, roots }: { rows: Row[]; arrival: ForeignKey; roots: readonly Row[] },
  cleared: Cleared,
): Promise<string | undefined> {
  const above = new Set(roots.map(({ id }) => id));
  const asked: Lookup[] = [];
  for (let level = rows; level.length > 0; ) {
    const other = level.find(({ table }) => graph.root.physicalTables.includes(table));
    if (other) return describeRow(other.table, (await keyOfRow(tx, other))?.values ?? {});
    const keysUp = (physical: Table): ForeignKey[] => {
      if (level !== rows) return ownerKeys(graph.foreignKeysFrom(physical));
      const keys = graph.foreignKeysFrom(physical).filter((key) => key !== arrival);
      return [...new Set([...keys.filter(({ parent }) => overlaps(parent, graph.root)), ...ownerKeys(keys)])];
    };
    const lookups = [...byTable(level)].flatMap(([table, own]) =>
      keysUp(table).map((foreignKey) => ({
        foreignKey,
        onlyParents: true,
        rows: own.filter((row) => !cleared.get(foreignKey)?.has(row)),
      })),
    );
    asked.push(...lookups);
    const parents = (await findParents(tx, lookups)).map(({ parent }) => parent);
    level = parents.filter(({ id }) => !above.has(id) && above.add(id));
  }
  // Only now, since a step that fails is repeated.
  for (const { foreignKey, rows: own } of asked) {
    const known = cleared.get(foreignKey) ?? new CtidSet();
    for (const row of own) known.add(row);
    cleared.set(foreignKey, known);
  }
  return undefined;
}
