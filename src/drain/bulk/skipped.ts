import { DrainError, describeFindings } from "../../errors.ts";
import { skipFindings } from "../../findings/skipped.ts";
import { total } from "../counts.ts";

/** A bulk job has taken all the rows that it could, and others stay. */
export class RowsSkipped extends DrainError {
  readonly skippedByKey: Record<string, number>;

  constructor(table: string, skippedByKey: Record<string, number>) {
    const findings = skipFindings(skippedByKey, "error");
    const message = `Skipped ${total(skippedByKey)} of the chosen rows of ${table}. ${describeFindings(findings)}`;
    super("failed", "rows_skipped", message, findings);
    this.skippedByKey = skippedByKey;
  }
}
