import type { Schema } from "../catalog/load.ts";
import {
  firedTriggers,
  readTriggerFacts,
  summarizeTrigger,
  type TableTrigger,
  type TriggerFacts,
} from "../catalog/read-triggers.ts";
import { isAccepted } from "../catalog/settings.ts";
import type { ConfigInput } from "../config/schema.ts";
import type { Database } from "../db/database.ts";
import type { BulkJob } from "../drain/bulk/job.ts";
import { addTallies } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import { tableSizes } from "../drain/forecast/planner.ts";
import { errorsAmong } from "../findings/catalogue.ts";
import { describeFindings } from "../findings/summary.ts";
import type { ParentKey } from "../rows/parent.ts";
import { type Plan, planDrain } from "./drain.ts";
import { type Suggestion, withEntries } from "./entries.ts";
import { advise } from "./suggest.ts";

export interface PlanResult extends Plan {
  /** Without a key: roughly how many rows each of the tables has in all. */
  readonly tableSizes?: Record<string, number>;
  /** The DELETE triggers that would fire, with the suggested configuration. */
  readonly triggers: readonly (TriggerFacts & { readonly isAccepted: boolean })[];
  /** The given settings with all of `suggestions`. It leaves out those that hold code or a secret. */
  readonly suggestedConfig: ConfigInput;
  readonly suggestions: readonly Suggestion[];
  /** The entries that only you can decide on. They are not in `suggestedConfig`. */
  readonly choices: readonly Suggestion[];
  /** What a plan would say with that configuration. Absent if there is nothing to suggest. */
  readonly withSuggestedConfig?: Pick<Plan, "status" | "rowsByTable" | "findings">;
  /** Why the drain would be refused. */
  readonly error?: { readonly code: string; readonly message: string };
}

/** What the command `plan` and the library's `plan()` give. `written` is the configuration as its user wrote it. */
export async function makePlan(
  engine: Engine,
  schema: Schema,
  { key, job }: { key?: ParentKey; job?: BulkJob },
  written: ConfigInput,
): Promise<PlanResult> {
  const { db } = engine;
  const plan = await planDrain(db, schema, key, job);
  const advice = await advise(engine, schema, plan, key);
  const then = advice.schema === schema ? plan : await planDrain(db, advice.schema, key, job);

  const triggers = await triggersOf(db, advice.schema);
  const suggestions = [...advice.suggestions, ...acceptTriggers(triggers)];
  const known = new Set(triggers.map(({ name }) => name));
  const later = advice.choices.length > 0 ? await triggersOf(db, advice.widest) : [];
  const opened = later.filter(({ name, isOnParent }) => !isOnParent && !known.has(name));
  const findings = then.findings.filter(({ code }) => code !== "trigger_not_accepted");
  const status = errorsAmong(findings).length > 0 ? "refused" : "ready";

  const { hooks: _hooks, onFinished: _onFinished, http: _http, password: _password, ...settings } = written;
  const errors = errorsAmong(plan.findings);
  const sizes =
    key === undefined && !job ? await db.readAtLength((tx) => tableSizes(tx, [...schema.graph.doomed])) : undefined;
  return {
    ...plan,
    tableSizes: sizes && addTallies(...[...sizes].map(([{ label }, rows]) => ({ [label]: rows }))),
    triggers,
    suggestedConfig: withEntries(settings, suggestions),
    suggestions,
    choices: [...advice.choices, ...acceptTriggers(opened)],
    withSuggestedConfig: suggestions.length > 0 ? { status, rowsByTable: then.rowsByTable, findings } : undefined,
    error: errors[0] && { code: errors[0].code, message: describeFindings(errors) },
  };
}

async function triggersOf(db: Database, { graph, allowedTriggers }: Schema): Promise<PlanResult["triggers"]> {
  const fired = firedTriggers(graph);
  const facts = await db.readAtLength((tx) => readTriggerFacts(tx, graph, fired));
  return facts.map((each, i) => ({ ...each, isAccepted: isAccepted(allowedTriggers, fired[i] as TableTrigger) }));
}

function acceptTriggers(triggers: PlanResult["triggers"]): Suggestion[] {
  return triggers
    .filter((facts) => !facts.isAccepted)
    .map((facts) => ({ setting: "allowTriggers", entry: facts.name, reason: summarizeTrigger(facts) }));
}
