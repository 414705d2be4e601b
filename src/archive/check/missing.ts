import type { Connection } from "../../db/connection.ts";
import { type Sql, sql } from "../../db/sql.ts";
import type { ArchivedRows } from "../rows/archived-rows.ts";
import type { Constraint } from "../rows/constraints.ts";
import { addMarks, type Mark } from "../rows/marks.ts";
import { orphans, takenKeys } from "../rows/orphans.ts";
import { ArchiveSearch } from "../rows/search.ts";

/** Archived rows, a constraint that binds them, and the archived rows that they may point at. */
export interface Binding {
  readonly constraint: Constraint;
  readonly rows: ArchivedRows;
  readonly parents: readonly ArchivedRows[];
}

export function bindingsOf(all: readonly ArchivedRows[], constraints: readonly Constraint[]): Binding[] {
  const byOid = Map.groupBy(all, ({ target }) => target.oid);
  const rowsOf = (oids: readonly string[]): ArchivedRows[] => oids.flatMap((oid) => byOid.get(oid) ?? []);
  return constraints.flatMap((constraint) => {
    const { kind, pairs } = constraint;
    const above = rowsOf(constraint.parents);
    // A key that the drain itself has changed comes back in its turn, which only the replay can follow.
    if (kind !== "unique" && above.some((rows) => pairs.some(({ theirs }) => rows.sets(theirs.name)))) return [];
    const parents = above.filter(({ shape }) => !shape.update);
    // An update leaves its other columns as they are.
    return rowsOf(constraint.children)
      .filter((rows) => !rows.shape.update || pairs.some(({ own }) => rows.sets(own.name)))
      .map((rows) => ({ constraint, rows, parents }));
  });
}

/** The marks for a row whose parent has gone, if the server would only have set its reference to NULL. */
export function clearingMarks({ constraint: { cleared }, rows }: Binding): Mark[] | undefined {
  const columns = cleared.flatMap((name) => (rows.has(name) && rows.column(name)) || []);
  const clears = cleared.length > 0 && columns.length === cleared.length && !columns.some(({ notNull }) => notNull);
  return clears ? columns.map(({ number }): Mark => `null ${number}`) : undefined;
}

function violations({ constraint, rows, parents }: Binding): Sql {
  return constraint.kind === "unique" ? takenKeys(constraint, rows) : orphans(constraint, rows, parents);
}

/** Those that some row breaks, in one round trip. */
export async function brokenAmong(tx: Connection, bindings: readonly Binding[]): Promise<Binding[]> {
  const results = await tx.all(bindings.map((binding) => sql`SELECT EXISTS (${violations(binding)})`));
  return bindings.filter((_, i) => results[i]?.rows[0]?.[0] === "t");
}

/** Gives how many rows it has marked. */
export async function markOrphans(tx: Connection, binding: Binding, marks: readonly Mark[]): Promise<number> {
  const marked = await tx.rows(addMarks(violations(binding), marks));
  return marked.reduce((sum, [rows]) => sum + Number(rows), 0);
}

/** Marks the rows of `broken` that have no parent, and then those that are left without one by that, to the end. */
export async function markWithAllBelow(
  tx: Connection,
  bindings: readonly Binding[],
  broken: readonly Binding[],
  mark: Mark,
): Promise<void> {
  for (let next = broken; next.length > 0; ) {
    for (const binding of next) await markOrphans(tx, binding, [mark]);
    const marked = new Set(next.map(({ rows }) => rows));
    next = await brokenAmong(tx, below(bindings, marked));
  }
}

export function below(bindings: readonly Binding[], above: ReadonlySet<ArchivedRows>): Binding[] {
  return bindings.filter(({ parents }) => parents.some((rows) => above.has(rows)));
}

/** The archives besides `own` that have some of the parents which these rows lack. */
export async function archivesWithParents(
  tx: Connection,
  broken: readonly Binding[],
  own: readonly string[],
): Promise<string[]> {
  if (broken.length === 0) return [];
  const { all } = await ArchiveSearch.open(
    tx,
    sql`archive_id IN (SELECT id FROM pgdrain.archives WHERE id <> ALL (${own}::int8[]) AND status NOT IN ('dropped', 'importing'))
        AND NOT shape ? 'update'`,
  );
  const count = async (binding: Binding): Promise<number> =>
    Number(await tx.rehearse(() => tx.value(sql`SELECT count(*) FROM (${violations(binding)}) found`)));
  const found = new Set<string>();
  for (const binding of broken) {
    const lacking = await count(binding);
    for (const rows of all.flatMap(({ members }) => members)) {
      if (found.has(rows.part.archiveId) || !binding.constraint.parents.includes(rows.target.oid)) continue;
      if ((await count({ ...binding, parents: [...binding.parents, rows] })) < lacking) found.add(rows.part.archiveId);
    }
  }
  return [...found];
}
