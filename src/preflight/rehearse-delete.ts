import pg from "pg";
import { describeRejection, findCulprit } from "../catalog/culprit.ts";
import type { Graph } from "../catalog/graph.ts";
import type { Connection } from "../db/connection.ts";
import { isLockConflict, isTimeout } from "../db/errors.ts";
import { raw } from "../db/sql.ts";
import { findParents } from "../rows/references.ts";
import { atCtids, atRows, filterSet, keyInSet, type Row, type RowKey, type RowSet } from "../rows/row.ts";
import { inTable, rowByKey, selectRows } from "../rows/select.ts";
import { Walk } from "../rows/walk.ts";
import { deleteStatement } from "../rows/write.ts";
import { isRejectionOrTimeout, MARK, probeDelete, queueVersions, type Version } from "./probe.ts";

export const REHEARSAL_LIMITS = { statementMs: 750, lockMs: 50 };
const ROWS_A_REHEARSAL = 1_000;

/** A row whose direct DELETE a trigger rejects. */
export interface Objection {
  readonly row: RowKey;
  readonly message: string;
  readonly isBefore: boolean;
}

/** What rehearsals have shown so far. */
export interface Rehearsed {
  readonly objections: Objection[];
  /** The versions of heavy rows that no trigger vetoes. */
  readonly released: Version[];
}

/**
 * Rehearses the DELETE of some rows, in halves until they are light or one is to blame, and until it has `most` objections.
 * Of a heavy row's triggers it meets only the BEFORE ones, and spares itself the cascade.
 */
export async function rehearseDeletes(
  tx: Connection,
  graph: Graph,
  set: RowSet,
  limit: number,
  most: number,
  found: Rehearsed,
): Promise<void> {
  if (found.objections.length >= most) return;
  const rows = inTable(set.table, atCtids(set.ctids));
  const isOne = set.ctids.length === 1;
  const isLight = await new Walk(tx, graph, { limit: Math.min(limit, ROWS_A_REHEARSAL) }).start([{ rows }]).toEnd();
  if (isLight || isOne) {
    const rehearse = (): Promise<unknown> => {
      tx.set("statement_timeout", REHEARSAL_LIMITS.statementMs);
      return isLight ? tx.all([deleteStatement(rows), raw("SET CONSTRAINTS ALL IMMEDIATE")]) : probeDelete(tx, rows, 1);
    };
    // A row that is locked or slow says nothing, and must not hold up the others.
    const outcome = await tx.rehearse(rehearse, (error) => isRejectionOrTimeout(error) || isLockConflict(error));
    if (outcome === "goes") queueVersions(tx, rows, found.released);
    const culprit = outcome instanceof Error ? findCulprit(outcome, graph) : undefined;
    if (!culprit?.trigger.onDelete || isLockConflict(outcome) || isTimeout(outcome)) return;
    const { isBefore } = culprit.trigger;
    if (isOne)
      return void found.objections.push({
        row: keyInSet(set, 0),
        message: describeRejection(outcome, graph),
        isBefore,
      });
  }
  const half = new Set(set.ctids.slice(0, set.ctids.length >> 1));
  for (const side of [true, false])
    await rehearseDeletes(
      tx,
      graph,
      filterSet(set, (ctid) => half.has(ctid) === side),
      limit,
      most,
      found,
    );
}

/**
 * Whether a row that a trigger objects to would go with its parent. The parent's real DELETE may be the very transaction
 * that a drain avoids, so this deletes both rows as a cascade would, and fails before the cascade's turn comes.
 */
export async function goesByCascade(
  tx: Connection,
  graph: Graph,
  rowKey: RowKey,
  via: string | undefined,
  isBefore: boolean,
): Promise<boolean> {
  const selection = rowByKey(graph, rowKey);
  const foreignKey = graph
    .foreignKeysFrom(selection.physical)
    .find(({ id, origin }) => id === via && origin === "server");
  const [reference] = foreignKey ? await findParents(tx, [{ foreignKey, rows: await selectRows(tx, selection) }]) : [];
  if (!reference) return false;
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
  // What takes long is the cascade below the row, which comes after its own triggers.
  return error.message.includes(MARK) || isTimeout(error);
}
