import { progressOf } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import type { Finding } from "../errors.ts";
import { dryRun } from "./dry-run.ts";
import { freezeRun } from "./phases.ts";
import { enterSchema, failingAlone, mostOverdue, policySchemas } from "./schemas.ts";
import { addUp } from "./tally.ts";
import type { DryRun } from "./types.ts";

/** The dry run of a policy, summed over its schemas if it has a pattern. */
export async function dryRunEverywhere(engine: Engine, policy: string): Promise<DryRun> {
  const schemas = await policySchemas(engine, policy);
  if (!schemas) return dryRun(engine, policy);
  const run = await freezeRun(engine, policy);
  const all: DryRun[] = [];
  const failed: Finding[] = [];
  for (const schema of schemas) {
    const rehearse = async (): Promise<number> =>
      all.push(await dryRun(await enterSchema(engine, policy, schema), policy, run));
    failed.push(...(await failingAlone(`retention.${policy}`, schema, rehearse)));
  }
  const tally = addUp(...all);
  const sum = (count: (each: DryRun) => number): number => all.reduce((rows, each) => rows + count(each), 0);
  const first = all.every(({ cost }) => cost) ? all[0]?.cost : undefined;
  return {
    policy,
    cutoff: run.cutoff,
    ...progressOf(tally, []),
    skippedByKey: tally.skippedByKey,
    cost: first && {
      ...first,
      walBytes: sum(({ cost }) => cost?.walBytes ?? 0),
      reusableBytes: sum(({ cost }) => cost?.reusableBytes ?? 0),
    },
    rowsWithoutTime: sum((each) => each.rowsWithoutTime),
    unexpiredRows: sum((each) => each.unexpiredRows),
    partitionsToDrop: all.flatMap((each) => each.partitionsToDrop),
    overdueSeconds: all.reduce<number | null>(
      (most, each) => mostOverdue(most, each.overdueSeconds),
      failed[0] ? null : 0,
    ),
    findings: [
      ...failed,
      ...new Map(all.flatMap(({ findings }) => findings).map((each) => [each.problem, each])).values(),
    ],
  };
}
