import {
  type Dataset,
  directChildren,
  oneHeavyChild,
  smallParents,
  threeLevels,
  wideGraph,
  workflows,
} from "./datasets.ts";
import type { MethodName } from "./methods.ts";

export interface Contender {
  readonly method: MethodName;
  readonly dataset: Dataset;
}

export interface Scenario {
  readonly name: string;
  readonly title: string;
  /** The first is the one that the others are measured against. */
  readonly contenders: readonly Contender[];
  readonly holdsOldSnapshot?: boolean;
  /** Runs on a server whose buffer cache is a tenth of the data, without the operating system's cache. */
  readonly isColdCache?: boolean;
  /** Fails the run unless it gives true afterwards. */
  readonly isDone: string;
}

function drain(name: string, title: string, dataset: Dataset, ...others: MethodName[]): Scenario {
  const methods: MethodName[] = ["native cascade", "pg-drain", ...others];
  return {
    name,
    title,
    contenders: methods.map((method) => ({ method, dataset })),
    isDone: "NOT EXISTS (SELECT FROM projects WHERE id = 1)",
  };
}

function withOldSnapshot(scenario: Scenario): Scenario[] {
  const { name, title, contenders } = scenario;
  return [
    scenario,
    {
      ...scenario,
      name: `${name}-snapshot`,
      title: `${title}, old snapshot`,
      contenders: contenders.slice(0, 2),
      holdsOldSnapshot: true,
    },
  ];
}

const [keyed, keyless] = [workflows(true), workflows(false)];

export const SCENARIOS: readonly Scenario[] = [
  ...withOldSnapshot(
    drain(
      "direct",
      "2M children, half of their table",
      directChildren(2_000_000, 2),
      "pg-drain, worker",
      "bare block loop",
      "LIMIT loop",
    ),
  ),
  ...withOldSnapshot(
    drain(
      "levels",
      "1M rows in three levels",
      threeLevels(1_000_000),
      "pg-drain, 2 connections",
      "pg-drain, worker",
      "LIMIT loop",
    ),
  ),
  drain("sparse", "1M children, 5% of their table", directChildren(1_000_000, 20)),
  drain("skewed", "One child holds most of 1M grandchildren", oneHeavyChild()),
  drain("wide", "300 tables, most of them empty", wideGraph()),
  ...withOldSnapshot(drain("direct-x10", "20M children, half of their table", directChildren(20_000_000, 2))),
  ...withOldSnapshot(drain("levels-x10", "10M rows in three levels", threeLevels(10_000_000))),
  {
    name: "small",
    title: "10,000 parents of 16 rows",
    contenders: [{ method: "pg-drain, queue", dataset: smallParents() }],
    isDone: "(SELECT min(id) FROM projects) = 10001",
  },
  {
    name: "retention",
    title: "Expire 50k workflows and 500k steps",
    contenders: [
      { method: "batched cascade", dataset: keyed },
      { method: "pg-drain, cascade", dataset: keyed },
      { method: "pg-drain, childrenFirst", dataset: keyed },
      { method: "pg-drain, orphan sweep", dataset: keyless },
      { method: "bare range loop", dataset: keyless },
    ],
    isColdCache: true,
    isDone:
      "(SELECT count(*) FROM workflows) BETWEEN 149000 AND 150000 AND (SELECT count(*) FROM steps) = 10 * (SELECT count(*) FROM workflows)",
  },
];
