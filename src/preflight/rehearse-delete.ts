import pg from "pg";
import { describeRejection, findCulprit } from "../catalog/culprit.ts";
import type { Graph } from "../catalog/graph.ts";
import type { Schema } from "../catalog/load.ts";
import { hasDeleteTriggers } from "../catalog/tables.ts";
import type { ForeignKey } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { isLockConflict, isRejection, isTimeout, sqlState } from "../db/errors.ts";
import { raw } from "../db/sql.ts";
import { traceAncestry } from "../rows/ancestry.ts";
import { findParents, type Reference } from "../rows/references.ts";
import { atCtids, atRows, byTable, filterSet, type Row, type RowKey, type RowSet, rowsOf } from "../rows/row.ts";
import { inTable, rowByKey, type Selection, selectRows } from "../rows/select.ts";
import { Walk } from "../rows/walk.ts";
import { deleteStatement, deleteTogether } from "../rows/write.ts";
import { isRejectionOrTimeout, MARK, type Probed, probeDelete, queueVersions, type Version } from "./probe.ts";

const REHEARSAL_LIMITS = { statementMs: 750, lockMs: 50 };
const ROWS_A_REHEARSAL = 1_000;

/** Whether the rows that this foreign key deletes can have DELETE triggers. */
export function firesTriggers({ role, child }: ForeignKey): boolean {
  return role === "cascade" && child.physicalTables.some(hasDeleteTriggers);
}

interface Rehearsed {
  /** A trigger's, to a single row. */
  readonly objection?: { message: string; isBefore: boolean };
  /** The versions of a heavy row that no trigger vetoes. */
  readonly released?: string[];
  /** Rows that are yet to be judged: they were too heavy together, or one of them was objected to. */
  readonly again?: RowSet[];
}

export function halves(set: RowSet): RowSet[] {
  const first = new Set(set.ctids.slice(0, set.ctids.length >> 1));
  return [true, false].map((side) => filterSet(set, (ctid) => first.has(ctid) === side));
}

/** Rehearses the DELETE of some rows. With too many below a row it spares itself the cascade, and meets only BEFORE triggers. */
export async function rehearseDelete(
  tx: Connection,
  schema: Schema,
  roots: readonly Row[],
  set: RowSet,
): Promise<Rehearsed> {
  const { graph, batchSize } = schema;
  const rows = inTable(set.table, atCtids(set.ctids));
  const isOne = set.ctids.length === 1;
  // The server does not follow a link.
  const walk = new Walk(tx, graph, { limit: ROWS_A_REHEARSAL, follows: ({ origin }) => origin !== "link" });
  const isLight = await walk.start([{ rows }]).toEnd();
  const mayBeHeavy = !isLight || walk.size > batchSize;
  if (mayBeHeavy && !isOne) return { again: halves(set) };

  const send = async (together: Selection[]): Promise<Probed> => {
    tx.set("statement_timeout", REHEARSAL_LIMITS.statementMs);
    if (!isLight) return probeDelete(tx, rows, 1);
    const [deleted] = await tx.all([deleteTogether(together, false), raw("SET CONSTRAINTS ALL IMMEDIATE")]);
    return deleted?.rowCount ? "goes" : "kept";
  };
  // A row that is locked or slow says nothing, and must not hold up the others.
  const isExpected = (error: unknown): boolean => isRejectionOrTimeout(error) || isLockConflict(error);
  let outcome = await tx.rehearse(() => send([rows]), isExpected);
  // A foreign key objects before an AFTER trigger can. The rows that hold it would join the batch, so they join here.
  if (isLight && isRejection(outcome) && !findCulprit(outcome, graph)?.trigger.onDelete) {
    const blockers = walk.blockers.map(({ row }) => row);
    const ancestry = await traceAncestry(tx, graph, roots, blockers);
    const doomed = byTable(blockers.filter((row) => ancestry.isDoomed(row)));
    const joining = [...doomed].map(([table, some]) => ({ rows: inTable(table, atRows(some)) }));
    if (await walk.start(joining).toEnd()) {
      const followed = walk.found.filter(({ foreignKey }) => foreignKey?.origin === "follow");
      const together = [{ rows }, ...joining, ...followed].map((step) => step.rows);
      const second = await tx.rehearse(() => send(together), isExpected);
      // The triggers of the rows that have joined are rehearsed in their own turn.
      const { trigger, tables = [set.table] } = findCulprit(second, graph) ?? {};
      if (!trigger?.isBefore && tables.some(({ label }) => label === set.table.label)) outcome = second;
    }
  }
  const trigger = isRejection(outcome) ? findCulprit(outcome, graph)?.trigger : undefined;
  if (trigger?.onDelete && !isOne) return { again: halves(set) };
  if (trigger?.onDelete)
    return { objection: { message: describeRejection(outcome, graph), isBefore: trigger.isBefore } };
  if (!isOne) return { again: await goneWithParent(tx, graph, walk, set) };
  const versions: Version[] = [];
  if (outcome === "goes" && mayBeHeavy) queueVersions(tx, rows, versions);
  await tx.flush();
  return { released: versions.map(({ id }) => id) };
}

/** A trigger may have let a row go only because its parent went too. Such rows are tried again without the others. */
async function goneWithParent(tx: Connection, graph: Graph, walk: Walk, set: RowSet): Promise<RowSet[]> {
  const tables = new Set(walk.sets.map(({ table }) => table));
  const lookups = graph
    .foreignKeysFrom(set.table)
    .filter(({ role, parent }) => role === "cascade" && parent.physicalTables.some((table) => tables.has(table)))
    .map((foreignKey) => ({ foreignKey, rows: rowsOf(set) }));
  const references = (await findParents(tx, lookups)).filter(({ parent }) => walk.has(parent));
  const ctids = new Set(references.map(({ child }) => child.ctid));
  return ctids.size === set.ctids.length ? halves(set) : [filterSet(set, (ctid) => ctids.has(ctid))];
}

/**
 * Whether a row that a trigger objects to would go with its parent. The parent's real DELETE may be the very transaction
 * that a drain avoids, so this deletes both rows as a cascade would, and fails before the cascade's turn comes.
 */
export function goesByCascade(
  db: Database,
  graph: Graph,
  rowKey: RowKey,
  via: string | undefined,
  isBefore: boolean,
): Promise<boolean> {
  const selection = rowByKey(graph, rowKey);
  const foreignKey = graph
    .foreignKeysFrom(selection.physical)
    .find(({ id, origin }) => id === via && origin === "server");
  const rehearse = async (tx: Connection): Promise<boolean> => {
    if (!foreignKey) return false;
    const [reference] = await findParents(tx, [{ foreignKey, rows: await selectRows(tx, selection) }]);
    // A row that has gone or left its parent since the objection is in nobody's way.
    return !reference || rehearseCascade(tx, graph, reference, isBefore);
  };
  return db.read(rehearse, "READ COMMITTED", REHEARSAL_LIMITS);
}

async function rehearseCascade(
  tx: Connection,
  graph: Graph,
  reference: Reference,
  isBefore: boolean,
): Promise<boolean> {
  // A parent that cannot be deleted directly either is judged in its own right.
  if ((await probeDelete(tx, inTable(reference.parent.table, atRows([reference.parent])), 1)) instanceof Error)
    return true;
  const deleteRow = ({ table, ctid }: Row): string =>
    deleteStatement(inTable(table, raw(`ctid = '${ctid}'`))).toQuery().text;
  const [child, parent] = [deleteRow(reference.child), deleteRow(reference.parent)];
  // In a cascade a BEFORE trigger runs inside another trigger, and an AFTER trigger once the first statement has ended.
  const body = `BEGIN ${isBefore ? `${child};` : ""} RAISE '${MARK}'; END`;
  const insert = "INSERT INTO pg_temp.pgdrain_rehearsal SELECT FROM (SELECT count(*) FROM first) counted";
  const statements = [
    "CREATE TEMPORARY TABLE pgdrain_rehearsal ()",
    `CREATE FUNCTION pg_temp.pgdrain_rehearsal() RETURNS trigger LANGUAGE plpgsql AS ${pg.escapeLiteral(body)}`,
    `CREATE TRIGGER pgdrain ${isBefore ? "BEFORE" : "AFTER"} INSERT ON pg_temp.pgdrain_rehearsal
     FOR EACH ROW EXECUTE FUNCTION pg_temp.pgdrain_rehearsal()`,
    "SET CONSTRAINTS ALL IMMEDIATE",
    isBefore
      ? `WITH first AS (${parent} RETURNING 1) ${insert}`
      : `WITH first AS (${child} RETURNING 1), second AS (${insert} RETURNING 1) ${parent} AND (SELECT count(*) FROM second) > 0`,
  ];
  const error = (await tx.rehearse(() => tx.all(statements.map(raw)), isRejectionOrTimeout)) as Error;
  // What takes long, or meets a constraint, is the cascade below the row, and no objection of its triggers.
  const isBlocked = !!sqlState(error)?.startsWith("23") && !findCulprit(error, graph);
  return error.message.includes(MARK) || isTimeout(error) || isBlocked;
}
