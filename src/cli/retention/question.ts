import type { Policy } from "../../config/schema.ts";
import { counted, duration } from "../output/format.ts";

export function policyQuestion({ table, olderThan, keepNewest, expiresAt, where, dropPartitions }: Policy): string {
  const group = keepNewest?.per.length ? ` for each ${keepNewest.per.join(", ")}` : "";
  const rows = [
    `the rows of ${table}`,
    typeof olderThan === "number" && ` older than ${duration(olderThan / 1000)}`,
    expiresAt && ` whose ${expiresAt} has passed`,
    where && ` where ${where}`,
    keepNewest && `, except the newest ${counted(keepNewest.rows, "row")}${group}`,
  ];
  const partitions = dropPartitions ? " Partitions that have expired whole are dropped." : "";
  return `Delete for good ${rows.filter(Boolean).join("")}, and all below them?${partitions}`;
}
