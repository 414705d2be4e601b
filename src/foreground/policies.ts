import { toDrainError } from "../db/errors.ts";
import { labelled } from "../db/label.ts";
import { progressOf } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import type { Observer } from "../drain/types.ts";
import { DrainError } from "../errors.ts";
import { addUp } from "../retention/tally.ts";
import type { RunResult } from "../retention/types.ts";
import { runInForeground } from "./retention.ts";

/** How one policy fared. Without a `result` it did not get as far as its first phase. */
export interface PolicyOutcome {
  readonly policy: string;
  readonly result?: RunResult;
  /** Its code is `over_budget` if the time ran out. */
  readonly error?: DrainError;
  readonly isOverBudget: boolean;
}

export interface PoliciesOptions {
  readonly signal: AbortSignal;
  /** For all of them together. */
  readonly maxTimeMs?: number;
  observe(policy: string): Observer & { end(): Promise<void> };
}

/** A later turn is not worth its checks with less time than this. */
const SHORTEST_TURN_MS = 1_000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/**
 * Runs policies one after another, whatever becomes of each. Each gets an equal share of the time that is left, so
 * that a large one cannot starve the rest, and those that ran out share what the others did not need.
 */
export async function runPolicies(
  engine: Engine,
  policies: readonly string[],
  { signal, maxTimeMs = Number.POSITIVE_INFINITY, observe }: PoliciesOptions,
): Promise<PolicyOutcome[]> {
  const endsAt = performance.now() + maxTimeMs;
  const outcomes = new Map<string, PolicyOutcome>(policies.map((policy) => [policy, { policy, isOverBudget: true }]));

  const takeTurn = async (policy: string, shareMs: number): Promise<void> => {
    const observer = observe(policy);
    const timeIsUp = new AbortController();
    const overBudget = new DrainError("failed", "over_budget", `Policy ${policy} ran out of time.`);
    const timer = shareMs < LONGEST_TIMER_MS ? setTimeout(() => timeIsUp.abort(overBudget), shareMs) : undefined;
    const { result, error } = await labelled({ policy }, () =>
      runInForeground(engine, policy, { signal: AbortSignal.any([signal, timeIsUp.signal]), observer }),
    )
      .catch((cause) => ({ result: undefined, error: toDrainError(cause) }))
      .finally(observer.end);
    clearTimeout(timer);
    const sum = withEarlier(outcomes.get(policy)?.result, result);
    outcomes.set(policy, { policy, result: sum, error, isOverBudget: error?.code === "over_budget" });
  };

  let round = policies;
  do {
    for (const [i, policy] of round.entries()) {
      const msLeft = endsAt - performance.now();
      if (msLeft > 0 && !signal.aborted) await takeTurn(policy, msLeft / (round.length - i));
    }
    round = round.filter((policy) => outcomes.get(policy)?.isOverBudget);
  } while (round.length > 0 && !signal.aborted && endsAt - performance.now() >= SHORTEST_TURN_MS);
  const error = new DrainError("failed", "interrupted", "It was stopped before its turn. Run it again to go on.");
  return [...outcomes.values()].map((outcome) =>
    outcome.isOverBudget && signal.aborted ? { ...outcome, error, isOverBudget: false } : outcome,
  );
}

function withEarlier(earlier: RunResult | undefined, latest: RunResult | undefined): RunResult | undefined {
  if (!earlier || !latest) return earlier ?? latest;
  const sum = addUp(earlier, latest);
  return { ...latest, ...progressOf(sum, sum.partialRows) };
}
