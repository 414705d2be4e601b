import type { Connection } from "../../db/connection.ts";
import { sql } from "../../db/sql.ts";
import { asWarning, errorsAmong, type Finding, finding } from "../../findings/catalogue.ts";
import { type Archive, archivesWhere, asArguments } from "../archives.ts";
import type { ArchivedRows } from "../rows/archived-rows.ts";
import type { Constraint } from "../rows/constraints.ts";
import { keyIndexOf } from "../rows/target.ts";
import { markEarlierVersions, markLaterRows, type Overlap, overlapsOf, withDuplicates } from "./duplicates.ts";
import {
  archivesWithParents,
  type Binding,
  below,
  bindingsOf,
  brokenAmong,
  clearingMarks,
  markOrphans,
  markWithAllBelow,
} from "./missing.ts";

interface Contents {
  readonly archives: readonly Archive[];
  readonly all: readonly ArchivedRows[];
  readonly constraints: readonly Constraint[];
  readonly skipMissing: boolean;
}

/** A column that has been added since, and whose default the constraint would judge. */
function addedColumn({ constraint, rows }: Binding): string | undefined {
  const isAdded = (name: string): boolean => !rows.shape.update && !rows.has(name);
  return constraint.pairs.map(({ own }) => own.name).find(isAdded);
}

/** A trigger may give a new column another value than its default. */
const isInDoubt = (binding: Binding): boolean =>
  !!addedColumn(binding) && binding.rows.target.triggers.some(({ isBefore }) => isBefore);

/** The command that restores these archives together with those that have the parents, if any do. */
async function widerRestore(
  tx: Connection,
  archives: readonly Archive[],
  broken: Binding[],
): Promise<string | undefined> {
  const own = archives.map(({ archiveId }) => archiveId);
  const ids = await archivesWithParents(tx, broken, own);
  if (ids.length === 0) return undefined;
  const others = await tx.objects<Archive>(archivesWhere(sql`a.id = ANY (${ids}::int8[])`));
  return `pg-drain restore ${asArguments([...archives, ...others])}`;
}

function findingFor(binding: Binding, command: string | undefined): Finding {
  const { constraint, rows } = binding;
  const facts = { table: rows.shape.label, constraint: constraint.name };
  if (constraint.kind === "unique") return finding("key_taken", facts);
  const isLink = constraint.kind === "link";
  return finding("parent_gone", { ...facts, parent: constraint.parent, added: addedColumn(binding), command, isLink });
}

/** Marks the rows that are not to come back as they are, and gives what there is to say of them. */
export async function markRows(tx: Connection, contents: Contents): Promise<Finding[]> {
  const { archives, all, constraints, skipMissing } = contents;
  const bindings = bindingsOf(all, constraints);
  const clearing = new Set(bindings.filter(clearingMarks));
  const broken = await brokenAmong(tx, bindings);
  const blocking = broken.filter((binding) => !clearing.has(binding));
  const isReference = ({ constraint }: Binding): boolean => constraint.kind !== "unique";
  const command = await widerRestore(tx, archives, broken.filter(isReference));
  const findings = blocking.map((binding) => {
    const found = findingFor(binding, command);
    return isInDoubt(binding) || (skipMissing && isReference(binding)) ? asWarning(found) : found;
  });
  if (errorsAmong(findings).length > 0) return findings;

  const needsParent = (binding: Binding): boolean =>
    isReference(binding) && !clearing.has(binding) && !isInDoubt(binding);
  const needing = bindings.filter(needsParent);
  await markWithAllBelow(tx, needing, blocking.filter(needsParent), "missing");
  const duplicates = await markDuplicates(tx, all, needing);

  // A row that is left out is a parent that has gone, too.
  const mayBeBroken = blocking.length + duplicates.length > 0 ? [...clearing] : broken;
  for (const binding of await brokenAmong(tx, mayBeBroken)) {
    const { constraint, rows } = binding;
    const count = await markOrphans(tx, binding, clearingMarks(binding) ?? []);
    findings.push(finding("reference_cleared", { table: rows.shape.label, parent: constraint.parent, count, command }));
  }
  return [...findings, ...duplicates];
}

async function markDuplicates(tx: Connection, all: readonly ArchivedRows[], needing: Binding[]): Promise<Finding[]> {
  const overlaps = await withDuplicates(tx, overlapsOf(all));
  const first = (overlap: Overlap): ArchivedRows => overlap.all[0] as ArchivedRows;
  const isKey = (overlap: Overlap): boolean => overlap.index === keyIndexOf(first(overlap).target);
  // Rows that meet in an index from after the drain were both there before it.
  const isNew = ({ index, all: own }: Overlap): boolean =>
    own.some(({ shape }) => shape.uniqueIndexes?.includes(index.name) === false);
  const others = overlaps.filter((overlap) => !isKey(overlap));
  for (const overlap of others) tx.queue(markLaterRows(overlap));
  const orphaned = await brokenAmong(tx, below(needing, new Set(others.flatMap((overlap) => overlap.all))));
  await markWithAllBelow(tx, needing, orphaned, "duplicate");
  for (const overlap of overlaps.filter(isKey)) tx.queue(markEarlierVersions(overlap));
  return overlaps.map((overlap) => {
    const facts = { table: first(overlap).shape.label, constraint: overlap.index.name };
    return isNew(overlap) ? finding("check_fails", facts) : finding("archived_twice", facts);
  });
}
