import type { Graph } from "../../catalog/graph.ts";
import { canBlock } from "../../catalog/keys.ts";
import type { Connection } from "../../db/connection.ts";
import { type Edge, hop } from "../../rows/hop.ts";
import { byTable, nameOf, type Row } from "../../rows/row.ts";
import { Miss } from "./miss.ts";

/** All that the deletion of some rows would touch. */
export interface Survey {
  /** The rows that would go, by id. */
  readonly rows: ReadonlyMap<string, Row>;
  readonly cascades: readonly Edge[];
  /** The edges through which a row protects one of `rows`, or would be rewritten. */
  readonly claims: readonly Edge[];
  /** The edges whose key is SET NULL or SET DEFAULT. */
  readonly updates: readonly Edge[];
}

/** Given claims by rows outside the survey, picks the rows that are doomed too and should go in the same batch. */
export type Adopt = (claims: readonly Edge[]) => Promise<readonly Row[]>;

const DEEP_CASCADE = 32;

/** Walks down from `start`. Throws a `heavy` miss as soon as more than `limit` rows would change. */
export async function survey(
  tx: Connection,
  graph: Graph,
  start: readonly Row[],
  limit: number,
  adopt?: Adopt,
): Promise<Survey> {
  const rows = new Map(start.map((row) => [row.id, row]));
  const cascades: Edge[] = [];
  const claims: Edge[] = [];
  const updates: Edge[] = [];
  /** How each row was first reached. */
  const arrivals = new Map<string, Edge>();
  const isOutside = ({ child }: Edge): boolean => !rows.has(child.id);
  const isTooMuch = (): boolean =>
    rows.size + updates.length > limit && rows.size + updates.filter(isOutside).length > limit;

  for (let frontier = start; frontier.length > 0; ) {
    const found: Row[] = [];
    const take = (row: Row): void => {
      if (!rows.has(row.id)) found.push(row);
      rows.set(row.id, rows.get(row.id) ?? row);
    };
    const knownClaims = claims.length;
    for (const [leaf, group] of byTable(frontier)) {
      for (const key of graph.keysTo(leaf)) {
        const repeat = key.role === "cascade" || (canBlock(key) && adopt !== undefined);
        // A repeating hop has already gone on from the rows that it found in its own table.
        const isFollowed = ({ id }: Row): boolean =>
          repeat && arrivals.get(id)?.key === key && arrivals.get(id)?.parent.table === leaf;
        const open = group.filter((row) => !isFollowed(row));
        const edges = await hop(tx, {
          key,
          toward: "child",
          leaf,
          rows: open,
          repeat,
          limit: Number.isFinite(limit) ? limit + 1 : undefined,
        });
        for (const edge of edges) {
          if (key.role !== "clear" && isOutside(edge) && !arrivals.has(edge.child.id))
            arrivals.set(edge.child.id, edge);
          if (key.setColumns.length > 0) updates.push(edge);
          if (canBlock(key)) claims.push(edge);
          if (key.role !== "cascade") continue;
          cascades.push(edge);
          take(edge.child);
        }
        if (edges.length > limit || isTooMuch()) throw await heavy(tx, arrivals, edges.at(-1)?.child, limit);
      }
    }
    const strangers = claims.slice(knownClaims).filter(isOutside);
    if (adopt && strangers.length > 0) (await adopt(strangers)).forEach(take);
    if (isTooMuch()) throw await heavy(tx, arrivals, found.at(-1), limit);
    frontier = found;
  }
  if (isTooMuch()) throw new Miss("heavy");
  return { rows, cascades, claims, updates };
}

/** In a deep cascade, going down row by row would take a survey a level; the miss names a row far down instead. */
async function heavy(tx: Connection, arrivals: Map<string, Edge>, last: Row | undefined, limit: number): Promise<Miss> {
  const path = new Set<Row>();
  for (let row = last; row && !path.has(row); row = arrivals.get(row.id)?.parent) path.add(row);
  const isDeep = path.size > Math.max(4, Math.min(DEEP_CASCADE, limit / 2));
  const farDown = isDeep ? [...path][Math.floor(path.size / 4)] : undefined;
  return new Miss("heavy", { shortcut: farDown && (await nameOf(tx, farDown)) });
}
