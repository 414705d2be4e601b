import type { Schema, SchemaRequest } from "../catalog/load.ts";
import type { ForeignKey, Table } from "../catalog/types.ts";
import { isRejection } from "../db/errors.ts";
import { total } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import { keyValues, type ParentKey } from "../rows/parent.ts";
import { parentRoot } from "../rows/root.ts";
import type { Plan } from "./drain.ts";
import type { Suggestion } from "./entries.ts";
import { findOptions, loadWith, type Option, type Options, TOO_LARGE, tablesReached } from "./options.ts";
import { type Cleared, doubtAbout, type Effect, isCrossReference, testOwnership } from "./ownership.ts";

/** The entries that a drain calls for. `schema` has those that can be suggested, and `widest` the choices too. */
export interface Advice {
  readonly suggestions: readonly Suggestion[];
  readonly choices: readonly Suggestion[];
  readonly schema: Schema;
  readonly widest: Schema;
}

interface Verdict {
  readonly suggestion: Suggestion;
  readonly isSafe: boolean;
  readonly effect?: Effect;
}
type Verdicts = Map<ForeignKey, Verdict>;

const deletes = (verdict?: Verdict): boolean => !!verdict?.isSafe && verdict.suggestion.setting !== "detach";
const startsIn = (tables: Set<Table>, key: ForeignKey): boolean =>
  key.parent.physicalTables.some((each) => tables.has(each));

/** `plan` is the one with nothing added. */
export async function advise(engine: Engine, given: Schema, plan: Plan, rowKey?: ParentKey): Promise<Advice> {
  const { widest, options } = await findOptions(engine, given);
  const verdicts = await judge(engine, widest, options, plan.rowsByTable && rowKey);
  const blocking = new Set(plan.findings.filter(({ severity }) => severity === "error").map(({ key }) => key));
  const planned = tablesReached(widest, (key) => !options.has(key));
  const reached = tablesReached(widest, (key) => !options.has(key) || deletes(verdicts.get(key)));
  // Where no foreign key blocks, none needs an entry. Once one does, its entry can change the order in which the others go.
  const isBlocked = [...options.keys()].some((key) => key.origin !== "link" && blocking.has(key.label));
  const advice = { suggestions: [] as Suggestion[], choices: [] as Suggestion[] };
  for (const key of options.keys()) {
    const { suggestion, isSafe, effect } = verdicts.get(key) as Verdict;
    const mayBlock = !effect || (total(effect.rowsByTable) > 0 && (isBlocked || !startsIn(planned, key)));
    if (key.origin === "link" || blocking.has(key.label) || mayBlock)
      advice[isSafe && startsIn(reached, key) ? "suggestions" : "choices"].push(suggestion);
  }
  const request: SchemaRequest = { table: [given.graph.root.table.sqlName] };
  const schema = advice.suggestions.length > 0 ? await loadWith(engine, request, advice.suggestions) : given;
  if (schema) return { ...advice, schema, widest };
  return { suggestions: [], choices: [...advice.suggestions, ...advice.choices], schema: given, widest };
}

async function judge({ db }: Engine, widest: Schema, options: Options, rowKey?: ParentKey): Promise<Verdicts> {
  const { graph } = widest;
  const root = rowKey === undefined ? undefined : parentRoot(widest, keyValues(graph.root.table, rowKey));
  const crossing = new Set([...options.keys()].filter((key) => isCrossReference(graph, key)));
  const links = [...options.keys()].filter(({ origin }) => origin === "link");
  const verdicts: Verdicts = new Map();
  const cleared: Cleared = new Map();
  /** An entry is tested with the keys that would block it, and with each link and cross-reference that has passed or may yet. */
  const follows = (key: ForeignKey): boolean => {
    if (!crossing.has(key) && !links.includes(key)) return key.role === "cascade";
    return verdicts.has(key) || crossing.has(key) ? deletes(verdicts.get(key)) : !options.get(key)?.doubt;
  };
  // Lower links were found later, and are tested before those above them.
  for (const key of new Set([...crossing, ...links.toReversed(), ...options.keys()])) {
    const { setting, entry, doubt: known } = options.get(key) as Option;
    const isReadable = root && known !== TOO_LARGE && startsIn(tablesReached(widest, follows), key);
    const test = isReadable ? testOwnership(db, { graph, follows }, root, key, cleared) : undefined;
    const effect = await test?.catch((error) => (isRejection(error) ? undefined : Promise.reject(error)));
    const untested = root ? "they were not read" : "it takes one named row to test that";
    const doubt = known ?? doubtAbout({ graph, follows }, key, effect) ?? (effect ? undefined : untested);
    const deleting = `deletes ${amount(effect)}${doubt ? `, but ${doubt}` : ""}`;
    const isDetached = !!doubt && !known && crossing.has(key) && setting === "follow";
    const suggestion: Suggestion = isDetached
      ? { setting: "detach", entry, reason: `sets it to NULL; follow ${deleting}` }
      : { setting, entry, reason: `also ${deleting}`, rows: effect && total(effect.rowsByTable) };
    verdicts.set(key, { suggestion, isSafe: isDetached ? !!effect : !doubt, effect });
  }
  return verdicts;
}

function amount(effect: Effect | undefined): string {
  if (!effect) return "rows";
  const [rows, tables] = [total(effect.rowsByTable), Object.keys(effect.rowsByTable).length];
  const counted = `${effect.isCutOff ? "at least " : ""}${rows.toLocaleString("en-US")} ${rows === 1 ? "row" : "rows"}`;
  return `${counted} ${tables > 1 ? `in ${tables} tables` : rows > 0 ? "there" : "now"}`;
}
