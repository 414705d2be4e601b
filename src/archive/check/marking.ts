import type { Connection } from "../../db/connection.ts";
import { asWarning, errorsAmong, type Finding, finding } from "../../findings/catalogue.ts";
import { type Archive, asArguments } from "../archives.ts";
import type { ArchivedRows } from "../rows/archived-rows.ts";
import type { Constraint } from "../rows/constraints.ts";
import { addMarks } from "../rows/marks.ts";
import { type Binding, bindingsOf, orphans } from "../rows/orphans.ts";
import { keyIndexOf } from "../rows/target.ts";
import { duplicates, markEarlierVersions, markLaterRows, type Overlap, overlapsOf } from "./duplicates.ts";
import { archivesWithParents, below, clearingMarks, havingRows, markWithAllBelow, violations } from "./missing.ts";

/** What reading the archived rows has shown. */
export interface Inspection {
  readonly bindings: readonly Binding[];
  /** Those that some row breaks. */
  readonly broken: readonly Binding[];
  /** Those in which rows do meet. */
  readonly overlaps: readonly Overlap[];
  /** It restores these archives together with those that have the parents, if any do. */
  readonly command: string | undefined;
}

const isReference = ({ constraint }: Binding): boolean => constraint.kind !== "unique";

/** A column that has been added since, and whose default the constraint would judge. */
function addedColumn({ constraint, rows }: Binding): string | undefined {
  const isAdded = (name: string): boolean => !rows.shape.update && !rows.has(name);
  return constraint.pairs.map(({ own }) => own.name).find(isAdded);
}

/** A trigger may give a new column another value than its default. */
const isInDoubt = (binding: Binding): boolean =>
  !!addedColumn(binding) && binding.rows.target.triggers.some(({ isBefore }) => isBefore);

/** Reads all the rows, and writes nothing. `before` comes before each statement that reads a table's. */
export async function inspectRows(
  tx: Connection,
  archives: readonly Archive[],
  all: readonly ArchivedRows[],
  constraints: readonly Constraint[],
  before?: () => void,
): Promise<Inspection> {
  const bindings = bindingsOf(all, constraints);
  const broken = await havingRows(tx, bindings, violations, before);
  const overlaps = await havingRows(tx, overlapsOf(all), duplicates, before);
  const own = archives.map(({ archiveId }) => archiveId);
  const others = await archivesWithParents(tx, broken.filter(isReference), own);
  const command = others.length > 0 ? `pg-drain restore ${asArguments([...archives, ...others])}` : undefined;
  return { bindings, broken, overlaps, command };
}

function findingFor(binding: Binding, command: string | undefined): Finding {
  const { constraint, rows } = binding;
  const facts = { table: rows.shape.label, constraint: constraint.name };
  if (constraint.kind === "unique") return finding("key_taken", facts);
  const isLink = constraint.kind === "link";
  return finding("parent_gone", { ...facts, parent: constraint.parent, added: addedColumn(binding), command, isLink });
}

/** Marks the rows that are not to come back as they are, and gives what there is to say of them. */
export async function markRows(tx: Connection, inspection: Inspection, skipMissing: boolean): Promise<Finding[]> {
  const { bindings, broken, overlaps, command } = inspection;
  const clearing = new Set(bindings.filter(clearingMarks));
  const blocking = broken.filter((binding) => !clearing.has(binding));
  const findings = blocking.map((binding) => {
    const found = findingFor(binding, command);
    return isInDoubt(binding) || (skipMissing && isReference(binding)) ? asWarning(found) : found;
  });
  if (errorsAmong(findings).length > 0) return findings;

  const needsParent = (binding: Binding): boolean =>
    isReference(binding) && !clearing.has(binding) && !isInDoubt(binding);
  const needing = bindings.filter(needsParent);
  await markWithAllBelow(tx, needing, blocking.filter(needsParent), "missing");
  const twice = await markDuplicates(tx, await havingRows(tx, overlaps, duplicates), needing);

  // A row that is left out is a parent that has gone, too.
  const mayBeBroken = blocking.length + twice.length > 0 ? [...clearing] : broken;
  for (const binding of await havingRows(tx, mayBeBroken, orphans)) {
    const { constraint, rows } = binding;
    const marked = await tx.rows(addMarks(orphans(binding), clearingMarks(binding) ?? []));
    const count = marked.reduce((sum, [each]) => sum + Number(each), 0);
    findings.push(finding("reference_cleared", { table: rows.shape.label, parent: constraint.parent, count, command }));
  }
  return [...findings, ...twice];
}

async function markDuplicates(tx: Connection, overlaps: readonly Overlap[], needing: Binding[]): Promise<Finding[]> {
  const first = (overlap: Overlap): ArchivedRows => overlap.all[0] as ArchivedRows;
  const isKey = (overlap: Overlap): boolean => overlap.index === keyIndexOf(first(overlap).target);
  // Rows that meet in an index from after the drain were both there before it.
  const isNew = ({ index, all: own }: Overlap): boolean =>
    own.some(({ shape }) => shape.uniqueIndexes?.includes(index.name) === false);
  const others = overlaps.filter((overlap) => !isKey(overlap));
  for (const overlap of others) tx.queue(markLaterRows(overlap));
  const orphaned = await havingRows(tx, below(needing, new Set(others.flatMap((overlap) => overlap.all))), orphans);
  await markWithAllBelow(tx, needing, orphaned, "duplicate");
  for (const overlap of overlaps.filter(isKey)) tx.queue(markEarlierVersions(overlap));
  return overlaps.map((overlap) => {
    const facts = { table: first(overlap).shape.label, constraint: overlap.index.name };
    return isNew(overlap) ? finding("check_fails", facts) : finding("archived_twice", facts);
  });
}
