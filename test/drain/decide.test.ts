import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { REASONS, type Reason } from "../../src/drain/batch/reasons.ts";
import { DECISIONS, type Decision, decide, PLACES, type Place, TABLE } from "../../src/drain/decide.ts";
import { START_PACE } from "../../src/rows/pace.ts";

const slow = { ...START_PACE, isSlowRow: true };
const locking = { ...START_PACE, locksTables: true };

test.for<[Reason, Place, Decision]>([
  ["too_many_rows", { at: "chunk" }, "shrink"],
  ["too_many_rows", { at: "row" }, "enter"],
  ["too_many_rows", { at: "emptied row" }, "postpone"],
  ["too_many_rows", { at: "emptied parent", idlePasses: 2 }, "enter"],
  ["too_many_rows", { at: "emptied parent", idlePasses: 3 }, "refuse"],
  ["overflow", { at: "held-up row", idlePasses: 3 }, "postpone"],
  ["overflow", { at: "emptied row", idlePasses: 3 }, "refuse"],
  ["timeout", { at: "row" }, "enter"],
  ["timeout", { at: "emptied row" }, "retry"],
  ["timeout", { at: "emptied row", pace: slow }, "refuse"],
  ["slow_row", { at: "row", pace: locking }, "retry"],
  ["slow_row", { at: "row", pace: slow }, "enter"],
  ["own_ddl", { at: "chunk", pace: slow }, "retry"],
  ["own_ddl", { at: "chunk", pace: locking }, "shrink"],
  ["parent_locked", { at: "chunk", conflicts: 99 }, "wait"],
  ["path_locked", { at: "chunk", conflicts: 2 }, "wait"],
  ["path_locked", { at: "chunk", conflicts: 3 }, "postpone"],
  ["locked", { at: "row" }, "postpone"],
  ["locked", { at: "row", wasContended: true }, "enter"],
  ["locked", { at: "whole parent", conflicts: 3 }, "enter"],
  ["rejected", { at: "chunk" }, "shrink"],
  ["rejected", { at: "row" }, "refuse"],
  ["rejected", { at: "whole parent" }, "enter"],
  ["cascade_only", { at: "row" }, "postpone"],
  ["protected", { at: "chunk" }, "refuse"],
  ["strayed", { at: "chunk" }, "leave"],
  ["protected", { at: "swept chunk" }, "shrink"],
  ["rejected", { at: "swept row" }, "enter"],
  ["locked", { at: "swept row" }, "postpone"],
  ["locked", { at: "swept row", wasContended: true }, "enter"],
])("%s at %j: %s", ([reason, place, decision]) => {
  expect(decide({ reason }, place)).toBe(decision);
});

test("no lock conflict ends a drain, and nothing else is waited or retried for ever", () => {
  const pace = { ...slow, ...locking };
  for (const reason of Object.keys(REASONS) as Reason[])
    for (const at of Object.keys(PLACES) as Place["at"][]) {
      const last = decide({ reason }, { at, pace, conflicts: 99, idlePasses: 99, wasContended: true });
      // A retry without fastCascade cannot meet that reason again.
      const never = reason.endsWith("locked") ? ["refuse"] : reason === "fast_cascade" ? ["wait"] : ["wait", "retry"];
      expect(never, `${reason} at ${at}`).not.toContain(last);
      if (!at.endsWith("chunk")) expect(last, `${reason} at ${at}`).not.toBe("shrink");
    }
});

test("docs/reference/how-it-works.md prints the table", () => {
  const page = readFileSync(new URL("../../docs/reference/how-it-works.md", import.meta.url), "utf8");
  const alike = Map.groupBy(Object.entries(TABLE), ([, cells]) => cells.join(" | "));
  const rows = [...alike].map(([cells, reasons]) => {
    const causes = reasons.map(([reason]) => REASONS[reason as Reason]).join("; ");
    return `| ${causes} | ${cells} |`;
  });
  expect(page).toContain(rows.join("\n"));
  expect(page).toContain(`| ${Object.keys(PLACES).join(" | ")} |`);
  for (const [name, meaning] of Object.entries(DECISIONS)) expect(page).toContain(`| ${name} | ${meaning} |`);
});
