import type { Policy } from "../../config/schema.ts";
import { duration } from "../output/format.ts";

export function policyQuestion({ table: name, olderThan, where }: Policy): string {
  return `Delete for good the rows of ${name} older than ${duration(olderThan / 1000)}${where ? ` where ${where}` : ""}, and all below them?`;
}
