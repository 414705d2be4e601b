import { deleteTriggers, topOf, wholeTable, withPartitionedParents } from "./tables.ts";
import type { Table, Trigger } from "./types.ts";

// With session_replication_role = replica the server skips its foreign key triggers, and all ordinary ones with them.

/** What keeps a table from being deleted from as `replica`. */
export interface Obstacle {
  readonly table: Table;
  /** Absent for a trigger or rule that would act as `replica`, and must not. */
  readonly trigger?: Trigger;
}

const obstacles = new WeakMap<Table, Obstacle[]>();

/**
 * An ordinary trigger would not fire, and an ALWAYS one that is not AFTER would run with foreign keys off.
 * The partitions of one table stand or fall together.
 */
export function whyOrigin(physical: Table): readonly Obstacle[] {
  const root = topOf(physical);
  if (!obstacles.has(root)) {
    const family = withPartitionedParents(root === physical ? [physical] : wholeTable(root).physicalTables);
    const found = [...family].flatMap((table) => [
      ...(table.actsAsReplica ? [{ table }] : []),
      ...deleteTriggers([table]).flatMap((trigger) =>
        trigger.isAlways && !trigger.isBefore && table.canSwitchBack ? [] : [{ table, trigger }],
      ),
    ]);
    obstacles.set(root, found);
  }
  return obstacles.get(root) as Obstacle[];
}
