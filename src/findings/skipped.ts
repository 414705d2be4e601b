import { CATALOGUE, type Finding } from "./catalogue.ts";

const CAUSES: Record<string, [problem: string, remedy: string]> = {
  guard_fails: ["the table's guard does not hold", "Make it true for them, or change the guard."],
  needs_guard: [
    "they were written after the request, and their keys may have passed on",
    "Give the parent a where, and retry. Or check them, and request them again.",
  ],
  placeholder_goes: [
    "detach needs them, or a row below them, as a placeholder",
    "Leave them out, or name another value.",
  ],
  rows_left: ["they outlasted every pass", CATALOGUE.rows_left.advice],
};

const LIFT_HOLD = "Lift their hold, or leave them out.";
const CHANGE_RULE = "Remove the rows that point at them, or change what follow, detach or protect says of that key.";

/** For the rows that a bulk job skips, one finding for each cause: a foreign key, or else a code. */
export function skipFindings(skippedByKey: Record<string, number>, severity: Finding["severity"]): Finding[] {
  return Object.entries(skippedByKey).map(([cause, rows]) => {
    const isKey = cause.includes(".");
    const [problem, remedy] = isKey
      ? [`${cause} protects them`, cause.endsWith("(protect)") ? LIFT_HOLD : CHANGE_RULE]
      : (CAUSES[cause] ?? [`of ${cause}`, "Run pg-drain plan on one of them for the details."]);
    const finding = {
      code: (isKey ? "protected" : cause) as Finding["code"],
      severity,
      problem: `Rows that stay because ${problem}: ${rows}.`,
    };
    return { ...finding, remedy, ...(isKey && { key: cause }) };
  });
}
