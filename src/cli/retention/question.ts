import type { Policy } from "../../config/schema.ts";
import { addCounts, addTallies } from "../../drain/counts.ts";
import type { Engine } from "../../drain/engine.ts";
import { policyFindings } from "../../retention/check.ts";
import { foreseeWork } from "../../retention/cost.ts";
import { findPolicy } from "../../retention/policy.ts";
import { engineIn, inAnySchema, policySchemas } from "../../retention/schemas.ts";
import { archiveCaveats } from "../output/archive-text.ts";
import { costAhead } from "../output/cost-text.ts";
import { counted, duration, sections } from "../output/format.ts";

/** A question stops sampling a pattern's schemas after this long. */
const SAMPLING_MS = 4_000;

/** For `retention run` and `retention enqueue`. */
export async function runQuestion(engine: Engine, name: string): Promise<string> {
  const policy = findPolicy(engine.config, name);
  const caveats =
    policy.archive && archiveCaveats((await inAnySchema(engine, name, (own) => policyFindings(own, name))) ?? []);
  return sections(await runCost(engine, name), !!caveats && `It writes an archive${caveats}.`, policyQuestion(policy));
}

async function runCost(engine: Engine, policy: string): Promise<string> {
  const schemas = (await policySchemas(engine, policy)) ?? [undefined];
  const endsAt = performance.now() + SAMPLING_MS;
  const sampled = [];
  for (const schema of schemas) {
    if (performance.now() > endsAt) break;
    // Whatever keeps the cost from being told is for the run itself to report.
    sampled.push(await foreseeWork(engineIn(engine, { policy, schema }), policy).catch(() => undefined));
  }
  const parts = sampled.filter((part) => part !== undefined);
  if (!parts[0]) return "";
  const dropped = {
    tables: parts.flatMap(({ work }) => work.dropped?.tables ?? []),
    rowsByTable: addTallies(...parts.map(({ work }) => work.dropped?.rowsByTable ?? {})),
  };
  const work = { ...parts[0].work, graphs: parts.flatMap(({ work }) => work.graphs), dropped };
  return sections(
    await costAhead(engine.db, work, addCounts(...parts.map(({ counts }) => counts))),
    parts.length < schemas.length &&
      `The cost was estimated in only ${parts.length} of ${counted(schemas.length, "schema")}: --dry-run has all of it.`,
  );
}

export function policyQuestion(policy: Policy): string {
  const { table, olderThan, keepNewest, expiresAt, where, dropPartitions, archive, set } = policy;
  const group = keepNewest?.per.length ? ` for each ${keepNewest.per.join(", ")}` : "";
  const rows = [
    `the rows of ${table}`,
    typeof olderThan === "number" && ` older than ${duration(olderThan / 1000)}`,
    expiresAt && ` whose ${expiresAt} has passed`,
    where && ` where ${where}`,
    keepNewest && `, except the newest ${counted(keepNewest.rows, "row")}${group}`,
  ];
  if (set) {
    const values = Object.entries(set).map(([column, value]) => `${column} = ${value}`);
    const howLong = archive ? `with an archive for ${duration(archive / 1000)}` : "for good";
    return `Set ${values.join(", ")} in ${rows.filter(Boolean).join("")}, ${howLong}? No row is deleted.`;
  }
  const partitions = dropPartitions ? " Partitions that have expired whole are dropped." : "";
  const verb = archive ? `Archive for ${duration(archive / 1000)} and delete` : "Delete for good";
  return `${verb} ${rows.filter(Boolean).join("")}, and all below them?${partitions}`;
}
