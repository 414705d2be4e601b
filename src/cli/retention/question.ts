import type { Policy } from "../../config/schema.ts";
import { counted, duration } from "../output/format.ts";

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
