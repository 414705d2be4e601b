import type { Policy } from "../../config/schema.ts";
import type { Engine } from "../../drain/engine.ts";
import { policyFindings } from "../../retention/check.ts";
import { foreseeWork } from "../../retention/cost.ts";
import { findPolicy } from "../../retention/policy.ts";
import { inAnySchema } from "../../retention/schemas.ts";
import { archiveCaveats } from "../output/archive-text.ts";
import { costAhead } from "../output/cost-text.ts";
import { counted, duration, sections } from "../output/format.ts";

/** For `retention run` and `retention enqueue`. */
export async function runQuestion(engine: Engine, name: string): Promise<string> {
  const policy = findPolicy(engine.config, name);
  const caveats =
    policy.archive && archiveCaveats((await inAnySchema(engine, name, (own) => policyFindings(own, name))) ?? []);
  // Whatever keeps the cost from being told is for the run itself to report.
  const ahead = await foreseeWork(engine, name).catch(() => undefined);
  const cost = ahead
    ? await costAhead(engine.db, ahead.work, ahead.counts)
    : `For the WAL and disk that this takes, see: pg-drain retention run ${name} --dry-run`;
  return sections(cost, !!caveats && `It writes an archive${caveats}.`, policyQuestion(policy));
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
