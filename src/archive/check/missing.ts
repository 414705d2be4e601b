import type { Connection } from "../../db/connection.ts";
import { type Sql, sql } from "../../db/sql.ts";
import { type Owner, ownersOf } from "../archives.ts";
import type { ArchivedRows } from "../rows/archived-rows.ts";
import { addMarks, type Mark } from "../rows/marks.ts";
import { type Binding, cyclesOf, orphans, takenKeys, withChains } from "../rows/orphans.ts";
import { ArchiveSearch } from "../rows/search.ts";

/** The marks for a row whose parent has gone, if the server would only have set its reference to NULL. */
export function clearingMarks({ constraint: { cleared }, rows }: Binding): Mark[] | undefined {
  const columns = cleared.flatMap((name) => (rows.has(name) && rows.column(name)) || []);
  const clears = cleared.length > 0 && columns.length === cleared.length && !columns.some(({ notNull }) => notNull);
  return clears ? columns.map(({ number }): Mark => `null ${number}`) : undefined;
}

export const violations = (binding: Binding): Sql =>
  (binding.constraint.kind === "unique" ? takenKeys : orphans)(binding);

/** The items whose query gives a row, in one round trip. `before` may queue something before each. */
export async function havingRows<Item>(
  tx: Connection,
  items: readonly Item[],
  queryFor: (item: Item) => Sql,
  before?: () => void,
): Promise<Item[]> {
  const found: Item[] = [];
  for (const item of items) {
    before?.();
    tx.queue(sql`SELECT WHERE EXISTS (${queryFor(item)})`, ({ rowCount }) => rowCount && found.push(item));
  }
  await tx.flush();
  return found;
}

/** Marks the rows of `broken` that have no parent, and then those that are left without one by that, to the end. */
export async function markWithAllBelow(
  tx: Connection,
  bindings: readonly Binding[],
  broken: readonly Binding[],
  mark: Mark,
): Promise<void> {
  const cycles = cyclesOf(bindings);
  for (let next = broken; next.length > 0; ) {
    for (const binding of next)
      tx.queue(addMarks(withChains(orphans(binding), cycles.get(binding.rows), true), [mark]));
    const marked = next.flatMap((binding) => cycles.get(binding.rows) ?? binding).map(({ rows }) => rows);
    next = await havingRows(tx, below(bindings, new Set(marked)), orphans);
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
): Promise<Owner[]> {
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
    for (const rows of all.filter(({ target }) => binding.constraint.parents.includes(target.oid)))
      for (const [id, some] of rows.byArchive())
        if (!found.has(id) && (await count({ ...binding, parents: [...binding.parents, some] })) < lacking)
          found.add(id);
  }
  return [...(await ownersOf(tx, found)).values()].reverse();
}
