import { ARCHIVE_FINDINGS } from "./archive.ts";
import { BATCH_FINDINGS } from "./batches.ts";
import type { Kind, Severity, Words } from "./kind.ts";
import { PARTITION_FINDINGS } from "./partitions.ts";
import { RETENTION_FINDINGS } from "./retention.ts";
import { ROW_FINDINGS } from "./rows.ts";
import { SCHEMA_FINDINGS } from "./schema.ts";
import { VACUUM_FINDINGS } from "./vacuum.ts";
import { WORKER_FINDINGS } from "./worker.ts";

/** Every kind of finding, by its code. A test holds the tables of docs/reference/findings.md to it. */
export const CATALOGUE = {
  ...SCHEMA_FINDINGS,
  ...ROW_FINDINGS,
  ...BATCH_FINDINGS,
  ...RETENTION_FINDINGS,
  ...PARTITION_FINDINGS,
  ...VACUUM_FINDINGS,
  ...ARCHIVE_FINDINGS,
  ...WORKER_FINDINGS,
};

export type FindingCode = keyof typeof CATALOGUE;

/** One thing that a check found, with the SQL or configuration that cures it. */
export interface Finding extends Words {
  readonly code: FindingCode;
  /** An error refuses the drain; a warning lets it go on. */
  readonly severity: Severity;
}

export function finding<Code extends FindingCode>(
  code: Code,
  ...[facts]: Parameters<(typeof CATALOGUE)[Code]["say"]>
): Finding {
  const { severity, advice, say } = CATALOGUE[code] as Kind<unknown>;
  const { problem, remedy = advice, key } = say(facts);
  return { code, severity, problem, remedy, ...(key !== undefined && { key }) };
}

/** For an error that stops nothing here: it concerns one row of many, or is not certain. */
export function asWarning(found: Finding): Finding {
  return { ...found, severity: "warning" };
}

export function errorsAmong(findings: readonly Finding[]): Finding[] {
  return findings.filter(({ severity }) => severity === "error");
}
