import type { Connection } from "../db/connection.ts";
import { USER_SCHEMAS } from "../db/settings.ts";
import { catalog, raw } from "../db/sql.ts";
import type { Graph } from "./graph.ts";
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

interface Code {
  readonly definition: string;
  readonly functions: { name: string; body: string; isCompiled: boolean }[];
}

const BODY = raw("coalesce(pg_get_function_sqlbody(p.oid), prosrc)");
const FUNCTION_NAME = raw(`
  CASE WHEN (SELECT nspname FROM pg_namespace WHERE oid = pronamespace) = ANY (${USER_SCHEMAS})
  THEN quote_ident(proname) ELSE p.oid::regproc::text END`);
const BEFORE_PARENTHESIS = String.raw`([[:alnum:]_$]+)"?\s*\(`;

/** A function is taken to call every one of the application's whose name stands in it before a parenthesis. */
function readCode(tx: Connection, triggers: readonly TableTrigger[]): Promise<Code[]> {
  return tx.objects(catalog`
    SELECT coalesce(pg_get_triggerdef(t.oid), '') AS definition, ARRAY(
      WITH RECURSIVE called (oid) AS (
        SELECT tgfoid UNION
        SELECT callee.oid FROM called JOIN pg_proc p USING (oid), regexp_matches(${BODY}, ${BEFORE_PARENTHESIS}, 'g') word, pg_proc callee
        WHERE callee.proname IN (word[1]::name, lower(word[1])::name) AND callee.pronamespace <> 'pg_catalog'::regnamespace
          AND callee.prolang NOT IN (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal')))
      SELECT json_build_object('name', ${FUNCTION_NAME}, 'body', ${BODY}, 'isCompiled', lanname IN ('c', 'internal'))
      FROM called JOIN pg_proc p USING (oid) JOIN pg_language l ON l.oid = prolang ORDER BY p.oid <> tgfoid, proname) AS functions
    FROM unnest(${triggers.map(({ table }) => table.oid)}::oid[], ${triggers.map(({ trigger }) => trigger.name)}::name[])
         WITH ORDINALITY wanted (relid, name, position)
    LEFT JOIN pg_trigger t ON (tgrelid, tgname) = (relid, name) ORDER BY position`);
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

function isNamedIn(lowerCaseText: string, { alias }: Table): boolean {
  const name = alias.replace(/^"|"$/g, "").toLowerCase();
  const word = String.raw`(?<![\p{L}\p{N}_])${name.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")}(?![\p{L}\p{N}_])`;
  return lowerCaseText.includes(name) && new RegExp(word, "u").test(lowerCaseText);
}

export async function readTriggerFacts(
  tx: Connection,
  graph: Graph,
  triggers: readonly TableTrigger[],
): Promise<TriggerFacts[]> {
  const code = triggers.length > 0 ? await readCode(tx, triggers) : [];
  return triggers.map((each, i): TriggerFacts => {
    const { table, trigger, isOnParent } = each;
    const { definition, functions } = code[i] as Code;
    const readable = functions.filter(({ isCompiled }) => !isCompiled);
    const bodies = readable.map(({ body }) => body).join("\n");
    // What follows the timing: the WHEN condition and the arguments.
    const text = `${definition.replace(/^.*? FOR EACH /s, "")}\n${bodies}`.toLowerCase();
    const mentioned = tablesThatDiffer(graph, each).filter((other) => isNamedIn(text, other));
    return {
      name: `${table.settingName}.${trigger.sqlName}`,
      table: table.label,
      timing: `${trigger.isBefore ? "BEFORE" : "AFTER"} ${trigger.perRow ? "ROW" : "STATEMENT"}`,
      function: functions[0]?.name ?? trigger.functionName,
      isOnParent,
      mentions: [...new Set(mentioned.map((other) => topOf(other).settingName))],
      opaque: functions[0]?.isCompiled ? "compiled" : /\bexecute\b/i.test(bodies) ? "dynamic" : undefined,
      source: [`${definition};`, ...readable.map(({ name, body }) => `-- ${name}()\n${body.trim()}`)].join("\n"),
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

const TABLE_NAME = String.raw`(?:(?:"[^"]+"|[^\s."(]+)\.)?(?:"([^"]+)"|([^\s.;"(]+))`;

/** Whether this code has such a statement on the table, whatever its schema. */
export function writesTo(code: string, statement: "insert into" | "delete from", { alias }: Table): boolean {
  const pattern = new RegExp(String.raw`\b${statement.replace(" ", "\\s+")}\s+${TABLE_NAME}`, "gi");
  const name = alias.replace(/^"|"$/g, "").toLowerCase();
  return [...code.matchAll(pattern)].some(([, quoted, bare]) => (quoted ?? bare)?.toLowerCase() === name);
}
