import type { Connection } from "../db/connection.ts";
import { catalog } from "../db/sql.ts";
import { readCalled, wordsIn } from "./code.ts";
import type { Graph } from "./graph.ts";
import { splitName } from "./names.ts";
import { reach } from "./order.ts";
import { topOf, withPartitionedParents } from "./tables.ts";
import type { Table, Trigger } from "./types.ts";

/** A DELETE trigger, with what it takes to judge whether it may fire in batches. */
export interface TriggerFacts {
  /** Its entry in `allowTriggers`. */
  readonly name: string;
  readonly table: string;
  /** Such as `AFTER ROW` or `BEFORE STATEMENT`. */
  readonly timing: string;
  readonly function: string;
  readonly isOnParent: boolean;
  /** The ancestor tables that its code or arguments name; on the parent's table, the tables below. */
  readonly mentions: readonly string[];
  /** `dynamic`: it builds SQL as it runs. `compiled`: there is no source. Either can use tables that it does not name. */
  readonly opaque?: "dynamic" | "compiled";
  /** The trigger's definition, its function's body, and those of the functions that this calls. */
  readonly source: string;
}

export interface TableTrigger {
  readonly table: Table;
  readonly trigger: Trigger;
  readonly isOnParent: boolean;
}

/** The triggers that a drain can fire, or with `onInsert` its restore, without the copies on partitions. */
export function firedTriggers(graph: Graph, event: "onDelete" | "onInsert" = "onDelete"): TableTrigger[] {
  const parentTables = withPartitionedParents(graph.root.physicalTables);
  return [...withPartitionedParents(graph.doomed)].flatMap((table) =>
    table.triggers
      .filter((trigger) => trigger[event] && !trigger.isCopy && !table.tombstone)
      .map((trigger) => ({ table, trigger, isOnParent: parentTables.has(table) })),
  );
}

/** The tables that a trigger finds otherwise in a batch than in one DELETE. */
function tablesThatDiffer(graph: Graph, { table, isOnParent }: TableTrigger): Table[] {
  const parentsOf = (physical: Table): Table[] =>
    graph.foreignKeysFrom(physical).flatMap(({ role, parent }) => (role === "cascade" ? parent.physicalTables : []));
  const own = [...graph.doomed].filter((physical) => physical === table || physical.partitionOf.includes(table));
  const others = isOnParent
    ? graph.foreignKeys.flatMap(({ child }) => child.physicalTables)
    : reach(new Set(own.flatMap(parentsOf)), parentsOf);
  return [...withPartitionedParents(others)];
}

export async function readTriggerFacts(
  tx: Connection,
  graph: Graph,
  triggers: readonly TableTrigger[],
): Promise<TriggerFacts[]> {
  if (triggers.length === 0) return [];
  const definitions = await tx.rows<[string, string]>(catalog`
    SELECT coalesce(pg_get_triggerdef(t.oid), ''), tgfoid
    FROM unnest(${triggers.map(({ table }) => table.oid)}::oid[], ${triggers.map(({ trigger }) => trigger.name)}::name[])
         WITH ORDINALITY wanted (relid, name, position)
    LEFT JOIN pg_trigger t ON (tgrelid, tgname) = (relid, name) ORDER BY position`);
  // What follows the timing: the WHEN condition, the function and its arguments.
  const actions = definitions.map(([definition]) => definition.replace(/^.*? FOR EACH /s, ""));
  const called = await readCalled(tx, actions);
  return triggers.map((each, i): TriggerFacts => {
    const { table, trigger, isOnParent } = each;
    const [[definition, functionOid] = [], functions = []] = [definitions[i], called[i]];
    const own = functions.find(({ oid }) => oid === functionOid);
    const bodies = functions.map(({ body }) => body).join("\n");
    const words = new Set(wordsIn(`${actions[i]}\n${bodies}`));
    const mentioned = tablesThatDiffer(graph, each).filter(({ alias }) => words.has(splitName(alias)[0] as string));
    return {
      name: `${table.settingName}.${trigger.sqlName}`,
      table: table.label,
      timing: `${trigger.isBefore ? "BEFORE" : "AFTER"} ${trigger.perRow ? "ROW" : "STATEMENT"}`,
      function: own?.shownName ?? trigger.functionName,
      isOnParent,
      mentions: [...new Set(mentioned.map((other) => topOf(other).settingName))],
      opaque: !own ? "compiled" : /\bexecute\b/i.test(bodies) ? "dynamic" : undefined,
      source: [`${definition};`, ...functions.map(({ shownName, body }) => `-- ${shownName}()\n${body.trim()}`)].join(
        "\n",
      ),
    };
  });
}

const MOST_MENTIONS = 3;

/** Such as `AFTER ROW, audit(), mentions ancestor projects`. */
export function summarizeTrigger({ timing, function: name, isOnParent, mentions, opaque }: TriggerFacts): string {
  const more = mentions.length > MOST_MENTIONS ? ` and ${mentions.length - MOST_MENTIONS} more` : "";
  const list = mentions.slice(0, MOST_MENTIONS).join(", ") + more;
  const [some, none] = isOnParent ? [`${list} below it`, "no table below it"] : [`ancestor ${list}`, "no ancestor"];
  const reading = mentions.length > 0 ? `mentions ${some}` : opaque !== "compiled" && `mentions ${none}`;
  const doubt = opaque && { dynamic: "runs dynamic SQL", compiled: "has no source to read" }[opaque];
  return [timing, `${name}()`, reading, doubt].filter(Boolean).join(", ");
}
