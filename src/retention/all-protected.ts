import type { Schema } from "../catalog/load.ts";
import { reach } from "../catalog/order.ts";
import { blocksOnPurpose } from "../catalog/protect.ts";
import { overlaps } from "../catalog/tables.ts";
import { total } from "../drain/counts.ts";
import { DrainError } from "../errors.ts";
import type { Expiries } from "./policy.ts";
import { takenBy, tallyOf } from "./tally.ts";
import type { PhaseResult, Run } from "./types.ts";

/** No silent success: a run that found expired rows and could delete none of them has failed. */
export function failureOf(run: Run, all: Expiries, history: readonly PhaseResult[]): DrainError | undefined {
  const expiring = history.filter(({ phase }) => phase.orphan === undefined && phase.name !== "children");
  const tally = tallyOf(total(tallyOf(expiring).skippedByKey) > 0 ? expiring : history);
  const skipped = tally.skippedByKey;
  if (total(takenBy(run, tally)) > 0 || total(skipped) === 0) return undefined;

  const schemas = all.map(({ schema }) => schema);
  const foreignKeys = schemas.flatMap(({ graph }) => graph.foreignKeys);
  // Rows that protect keeps, or that wait for an unexpired row below them, stay as the configuration says.
  const meant = foreignKeys.filter((key) => blocksOnPurpose(key) || key.role === "cascade");
  const skippedByKey = Object.fromEntries(
    Object.entries(skipped).filter(([cause]) => !meant.some(({ label }) => label === cause)),
  );
  if (total(skippedByKey) === 0) return undefined;

  const followable = Object.keys(skippedByKey).filter((label) => isSafeToFollow(label, schemas));
  const protecting = foreignKeys.filter(({ role, label }) => role === "protect" && label in skippedByKey);
  const remedies = [
    "Delete the protecting rows",
    ...(followable.length > 0 ? [`follow ${followable.join(" and ")}`] : []),
    ...(protecting.length > 0 ? ["keep those rows with detach"] : []),
    "or leave these rows out with the policy's where.",
  ];
  const keys = Object.entries(skippedByKey).map(([key, rows]) => `${rows} by ${key}`);
  const problem = `Every expired row of policy ${run.policy} is protected: ${keys.join(", ")}.`;
  return new DrainError("failed", "all_protected", `${problem} ${remedies.join(", ")}`);
}

/** Following a key that leads back to the policy's table, at once or through others, would take rows that have not expired. */
function isSafeToFollow(label: string, schemas: readonly Schema[]): boolean {
  const verdicts = schemas.flatMap(({ graph, allForeignKeys }) => {
    const deleting = allForeignKeys.filter(({ role }) => role === "cascade" || role === "protect");
    return graph.foreignKeys
      .filter((key) => key.label === label)
      .flatMap((key) => [...reach([key], ({ child }) => deleting.filter(({ parent }) => overlaps(parent, child)))])
      .map(({ child }) => !overlaps(child, graph.root));
  });
  return verdicts.length > 0 && !verdicts.includes(false);
}
