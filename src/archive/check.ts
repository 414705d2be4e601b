import { isDeepStrictEqual } from "node:util";
import type { Connection } from "../db/connection.ts";
import { isRejection, sqlState } from "../db/errors.ts";
import { outwaitLocks } from "../db/locks.ts";
import { raw, sql } from "../db/sql.ts";
import type { Engine } from "../drain/engine.ts";
import { errorsAmong, type Finding, refusal } from "../errors.ts";
import { finding } from "../findings/catalogue.ts";
import { useExactText } from "../rows/shape.ts";
import { lockArchives, requireWhole } from "./access.ts";
import { type Archive, nameOf, type Owner, WHOLE_READ_LIMITS } from "./archives.ts";
import { configuredFor } from "./check/configured.ts";
import { columnFindings, type Placement, placementOf, type Using } from "./check/conversions.ts";
import { type Inspection, inspectRows, markRows } from "./check/marking.ts";
import { tableFindings, triggerFindings, writeFindings } from "./check/obstacles.ts";
import { threats } from "./check/threats.ts";
import { hooksThatRan } from "./restore/hooks.ts";
import type { ArchivedRows } from "./rows/archived-rows.ts";
import { readConstraints, turnsOf } from "./rows/constraints.ts";
import { resetMarks } from "./rows/marks.ts";
import { type Part, readParts } from "./rows/parts.ts";
import { readTargets } from "./rows/target.ts";

export interface RestoreChoices {
  readonly using?: Using;
  /** Leave rows whose parent has gone in the archive, and restore the rest. */
  readonly skipMissing?: boolean;
}

/** A restore that has passed its check. */
export interface RestorePlan {
  readonly archives: readonly Archive[];
  /** By archive id: how many batches had been written to it. */
  readonly batches: ReadonlyMap<string, string>;
  readonly all: readonly ArchivedRows[];
  readonly placement: Placement;
  /** By a table's oid. */
  readonly turns: ReadonlyMap<string, number>;
  /** Warnings. */
  readonly findings: readonly Finding[];
}

const distinct = (findings: readonly Finding[]): Finding[] => [
  ...new Map(findings.map((each) => [each.problem, each])).values(),
];

export function refuseOnErrors(archives: readonly Owner[], findings: readonly Finding[]): void {
  if (errorsAmong(findings).length > 0) throw refusal(`restore ${nameOf(archives)}`, distinct(findings));
}

/** Ends the transaction, if there is one, and with it its locks on the application's tables. It costs no round trip. */
function beginAnew(tx: Connection): void {
  if (tx.inTransaction) tx.queue(raw("ROLLBACK"));
  tx.begin("READ COMMITTED", WHOLE_READ_LIMITS);
  tx.set("enable_seqscan", "on");
  useExactText(tx);
}

/** The server's message for a value that no longer fits names no table. */
async function misfits(tx: Connection, all: readonly ArchivedRows[]): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const rows of all) {
    beginAnew(tx);
    const values = rows.target.columns.filter(({ name }) => rows.has(name)).map((column) => rows.value(column));
    const read = sql`SELECT count(ROW(${raw(values.join())})) FROM ${rows.returning}`;
    const state = sqlState(await tx.rehearse(() => tx.rows(read)));
    if (state) findings.push(finding("type_changed", { table: rows.shape.label, state }));
  }
  return findings;
}

/**
 * Throws a refusal for what reading can find against a restore of this work. It changes none of the application's rows,
 * and notes in the archives what is to become of each of theirs.
 */
export async function checkRestore(
  engine: Engine,
  owners: readonly Owner[],
  { using = {}, skipMissing = false }: RestoreChoices = {},
): Promise<RestorePlan> {
  const archives = await requireWhole(engine.db, owners);
  const { references, allowedTriggers } = await configuredFor(engine, archives);
  const findings: Finding[] = [];
  // Each step relies on those before it.
  const note = (found: readonly Finding[]): void => {
    findings.push(...found);
    refuseOnErrors(archives, findings);
  };

  const isOwn = sql`archive_id = ANY (${archives.map(({ archiveId }) => archiveId)}::int8[])`;
  let all: ArchivedRows[] = [];

  type Reading = Inspection & Pick<RestorePlan, "placement" | "turns">;
  const read = async (tx: Connection, parts: readonly Part[], before?: () => void): Promise<Reading> => {
    const targets = await readTargets(tx, parts);
    note(parts.flatMap((part) => tableFindings(part, targets)));
    const placement = await placementOf(tx, parts, targets, using);
    all = parts.map((part) => placement({ ...part, hasMarks: true }));
    note([...all.flatMap(columnFindings), ...all.flatMap(writeFindings)]);
    const tables = [...new Set(all.map(({ target }) => target))];
    const constraints = await readConstraints(tx, tables, references);
    const inspection = await inspectRows(tx, archives, all, constraints, before);
    return { ...inspection, placement, turns: turnsOf(tables, constraints) };
  };

  // The rows are read before the archives are locked, with a transaction for each statement. Marks change all at once,
  // since another restore may be going by them. So rows that have some, or have changed meanwhile, are read under the lock.
  const check = async (tx: Connection): Promise<Omit<RestorePlan, "findings">> => {
    findings.length = 0;
    beginAnew(tx);
    const unlocked = await readParts(tx, isOwn);
    const early = unlocked.some(({ hasMarks }) => hasMarks) ? undefined : await read(tx, unlocked, () => beginAnew(tx));
    beginAnew(tx);
    const locked = await lockArchives(tx, archives);
    for (const { id, status } of locked) tx.queue(resetMarks(id, status));
    const parts = await readParts(tx, isOwn);
    const reading = early && isDeepStrictEqual(parts, unlocked) ? early : await read(tx, parts);
    const marked = await markRows(tx, reading, skipMissing);
    note([...marked, ...triggerFindings(allowedTriggers, all), ...(await hooksThatRan(tx, archives))]);
    await tx.commit();
    const batches = new Map(locked.map(({ id, batches }) => [id, batches]));
    return { archives, batches, all, placement: reading.placement, turns: reading.turns };
  };
  const plan = await outwaitLocks(() => engine.db.withConnection(check)).catch(async (error) => {
    if (isRejection(error)) note(await engine.db.withConnection((tx) => misfits(tx, all)));
    throw error;
  });
  note([...(await threats(engine, archives, plan.all)), ...archives.flatMap(gapsOf)]);
  return { ...plan, findings: distinct(findings) };
}

/** The rows that the work took, and that no archive has. */
function gapsOf({ kind, lacks, emptiedTables }: Archive): Finding[] {
  return [
    ...lacks.map((id) => finding("archive_lacks", { earlier: `${kind} ${id}` })),
    ...(emptiedTables.length > 0 ? [finding("archive_lacks", { emptiedTables })] : []),
  ];
}
