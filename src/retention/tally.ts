import { addCounts, addTallies, progressOf } from "../drain/counts.ts";
import type { Counts } from "../drain/types.ts";
import type { Progress } from "../errors.ts";
import type { Phase, PhaseResult, Run, Tally } from "./types.ts";

export function addUp(...tallies: Tally[]): Tally {
  return {
    ...addCounts(...tallies),
    skippedByKey: addTallies(...tallies.map(({ skippedByKey }) => skippedByKey)),
    partialRows: [...new Set(tallies.flatMap(({ partialRows }) => partialRows))],
  };
}

export function isSameStep(one?: Phase | null, other?: Phase): boolean {
  return one?.step === other?.step && one?.schema === other?.schema;
}

/** A step that is repeated meets its protected rows again, so only its last pass says what was skipped. */
export function tallyOf(history: readonly PhaseResult[]): Tally & Progress {
  const isRepeated = (i: number): boolean => isSameStep(history[i + 1]?.phase, history[i]?.phase);
  const sum = addUp(...history.map((result, i) => (isRepeated(i) ? { ...result, skippedByKey: {} } : result)));
  return { ...sum, ...progressOf(sum, sum.partialRows) };
}

/** The rows that some batches of a run have taken, by table. */
export function takenBy({ isUpdate }: Pick<Run, "isUpdate">, counts: Counts): Record<string, number> {
  return isUpdate ? counts.updatedByTable : counts.deletedByTable;
}
