import { bulkScenario } from "./bulk.ts";
import { coldScenarios } from "./cold.ts";
import {
  type Dataset,
  directChildren,
  largeValues,
  manyKeys,
  mostlyEmpty,
  noIndex,
  oneHeavyChild,
  smallParents,
  threeLevels,
  workflows,
  zipf,
} from "./datasets.ts";
import { exportScenarios } from "./export.ts";
import { keepNewest } from "./keep-newest.ts";
import { largeSchema } from "./large-schema.ts";
import type { MethodName } from "./methods.ts";
import { policyScenarios } from "./policies.ts";
import type { DiskSpeed } from "./slow-disk.ts";

export interface Scenario {
  readonly name: string;
  /** Names the sizes at scale 1. */
  readonly title: string;
  readonly dataset: Dataset;
  /** The first is the plain SQL, which gives the others their ratio and the end state that they must reach. */
  readonly methods: readonly [MethodName, ...MethodName[]];
  /** The same rows with one foreign key left out, for the methods that stand in for it. */
  readonly keyless?: { readonly dataset: Dataset; readonly methods: readonly MethodName[] };
  /** These get one more run, beside a concurrent writer. */
  readonly withWriter?: readonly MethodName[];
  readonly holdsOldSnapshot?: boolean;
  /** Goes through a proxy that adds this much to each round trip, and counts them. */
  readonly delayMs?: number;
  /** Runs on a server whose buffer cache is a tenth of the data, without the operating system's cache. */
  readonly isColdCache?: boolean;
  /** Starts with none of its rows in the cache, on a simulated disk. */
  readonly slowDisk?: DiskSpeed;
  /** An application reads other rows from that disk, first alone and then beside the work. */
  readonly hasReader?: boolean;
}

function versus(name: string, title: string, dataset: Dataset, ...others: MethodName[]): Scenario {
  return { name, title, dataset, methods: ["native", "drain", ...others] };
}

function withWriter(scenario: Scenario): Scenario {
  return { ...scenario, withWriter: ["native", "drain", "fast"] };
}

function underOldSnapshot({ name, title, dataset }: Scenario): Scenario {
  return { ...withWriter(versus(`${name}-snapshot`, `${title}, old snapshot`, dataset)), holdsOldSnapshot: true };
}

/** `usual` is what a run takes unless told otherwise, and `extra` what would make it too long. */
export function scenarios(scale: number): { usual: Scenario[]; extra: Scenario[] } {
  const [K, M] = [1000 * scale, 1_000_000 * scale];
  const direct = versus("direct", "2M direct children", directChildren(2 * M, 2), "worker", "archive");
  const levels: Scenario = {
    name: "levels",
    title: "1M rows in three levels",
    dataset: threeLevels(M),
    methods: ["native", "drain", "fast", "two-connections", "worker", "hook", "archive", "plan", "django"],
  };
  const linked: Scenario = {
    ...levels,
    name: "levels-link",
    methods: ["native", "drain", "link", "limit-loop"],
    keyless: { dataset: threeLevels(M, "foreign key"), methods: ["link"] },
  };
  const retention: Scenario = {
    name: "retention",
    title: "Expire 50k workflows and 500k steps",
    dataset: workflows(50 * K),
    methods: ["one-delete", "retention", "dry-run"],
  };
  const fromDisk: Scenario = {
    ...retention,
    name: "retention-cold",
    title: `${retention.title}, by direct I/O`,
    methods: ["batched-cascade", "orphan-sweep"],
    keyless: { dataset: workflows(50 * K, "foreign key"), methods: ["orphan-sweep", "range-loop"] },
    isColdCache: true,
  };
  const policies = policyScenarios(M);
  const usualPolicies = policies.filter(({ name }) => ["half-age", "half-blank"].includes(name));
  const directX10 = versus("direct-x10", "20M direct children", directChildren(20 * M, 2));
  const levelsX10 = versus("levels-x10", "10M rows in three levels", threeLevels(10 * M));

  return {
    usual: [
      ...coldScenarios(M).usual,
      fromDisk,
      withWriter(direct),
      withWriter(levels),
      withWriter(versus("zipf", "1M grandchildren, by Zipf's law", zipf(M))),
      versus("many-keys", "130k rows, tables with 40 and 12 keys", manyKeys(130 * K), "fast"),
      versus("no-index", "100k rows behind a key with no index", noIndex(100 * K), "fast"),
      versus("large-graph", "270k rows in 372 tables", largeSchema(270 * K), "fast"),
      versus("small", "500 parents of 16 rows", smallParents(500 * scale), "worker"),
      bulkScenario(50 * K),
      retention,
      ...usualPolicies,
      ...exportScenarios(M).usual,
    ],
    extra: [
      ...coldScenarios(M).extra,
      versus("direct-loops", "2M direct children, beside loops", direct.dataset, "block-loop", "limit-loop", "move"),
      underOldSnapshot(direct),
      underOldSnapshot(levels),
      linked,
      versus("large-graph-archive", "270k rows in 372 tables", largeSchema(270 * K), "archive"),
      { ...withWriter(versus("delay", "27k rows in 372 tables, 1 ms away", largeSchema(27 * K), "fast")), delayMs: 1 },
      versus("large-values", "10k children of 100 kB", largeValues(10 * K), "archive", "move"),
      withWriter(versus("sparse", "1M children, 5% of their table", directChildren(M, 20))),
      withWriter(versus("heavy-child", "One child holds most of 1M grandchildren", oneHeavyChild(M))),
      withWriter(versus("mostly-empty", "1M rows, 300 mostly empty tables", mostlyEmpty(M))),
      ...[directX10, levelsX10].flatMap((scenario) => [withWriter(scenario), underOldSnapshot(scenario)]),
      {
        ...fromDisk,
        name: "retention-cold-ways",
        methods: ["batched-cascade", "retention", "children-first", "orphan-sweep", "range-loop"],
      },
      keepNewest(200 * K),
      ...policies.filter((scenario) => !usualPolicies.includes(scenario)),
      ...exportScenarios(M).extra,
    ],
  };
}
