import { expect, test } from "vitest";
import { captures, lacks, pathOf, promtool, read } from "./support.ts";

const rules = read("ops/alerts.yml");
const alerts = captures(rules, /- alert: (\w+)/g);

test.skipIf(lacks("promtool"))("the rules fire and stay silent as their cases say (needs promtool)", () => {
  expect(promtool(["check", "rules", pathOf("ops/alerts.yml")])).toMatchObject({ status: 0 });
  const { status, output } = promtool(["test", "rules", pathOf("ops/alerts.test.yml")]);
  expect(status, output).toBe(0);
});

test("each alert has a firing case and a silent one", () => {
  const cases = read("ops/alerts.test.yml");
  expect(new Set(captures(cases, /alertname: (\w+)\s+exp_alerts:\s+- /g))).toEqual(new Set(alerts));
  expect(new Set(captures(cases, /alertname: (\w+), exp_alerts: \[\]/g))).toEqual(new Set(alerts));
});

test("each alert links to its own runbook entry, and the monitoring page lists it", () => {
  const anchors = alerts.map((alert) => alert.toLowerCase());
  expect(alerts).not.toEqual([]);
  expect(captures(read("ops/runbook.md"), /^## (.+)$/gm)).toEqual(alerts);
  expect(captures(rules, /runbook_url: .*\}\}#(\w+)/g)).toEqual(anchors);
  expect(captures(read("docs/reference/monitoring.md"), /\(\.\.\/\.\.\/ops\/runbook\.md#(\w+)\)/g)).toEqual(anchors);
});
