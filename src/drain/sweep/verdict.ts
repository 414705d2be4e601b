import type { Graph } from "../../catalog/graph.ts";
import type { Key } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import type { Edge } from "../../rows/hop.ts";
import { type Row, uniqueRows } from "../../rows/row.ts";
import { Miss } from "../batch/miss.ts";
import { type Adopt, type Survey, survey } from "../batch/survey.ts";

/** Which of a page's roots may go now, and why the others stay. */
export interface Verdict {
  /** With any roots from elsewhere in the table that must go together with them. */
  readonly free: readonly Row[];
  /** By id, each with the key that protects it. */
  readonly spared: ReadonlyMap<string, Key>;
  /** What the free roots take with them. */
  readonly going: Survey;
}

export interface Hearing {
  readonly tx: Connection;
  readonly graph: Graph;
  readonly limit: number;
  /** Picks, among rows of the roots' table, those that are roots too. */
  rootsAmong(rows: readonly Row[]): Promise<Row[]>;
  /** For a dry run, in which the rows that would have gone are still there. */
  isGone?(row: Row): boolean;
}

/** Judges roots of one table. Throws a `heavy` miss if more than `limit` rows hang on them. */
export async function judge(hearing: Hearing, roots: readonly Row[]): Promise<Verdict> {
  const { tx, graph, limit, rootsAmong, isGone } = hearing;
  const look = async (rows: readonly Row[], adopt?: Adopt): Promise<Survey> => {
    const found = await survey(tx, graph, rows, limit, adopt);
    return isGone ? { ...found, claims: found.claims.filter(({ child }) => !isGone(child)) } : found;
  };
  const isFellow = ({ key, child }: Edge): boolean => key.role === "protect" && child.table === roots[0]?.table;

  let all = roots;
  let found = await look(roots);
  if (found.claims.some((claim) => isFellow(claim) && !found.rows.has(claim.child.id))) {
    // Roots that protect each other can lie pages apart. If they are too many for a batch, they wait their turn.
    const fellows: Row[] = [];
    const adopt: Adopt = async (claims) => {
      const adopted = await rootsAmong(uniqueRows(claims.filter(isFellow).map(({ child }) => child)));
      for (const row of adopted) fellows.push(row);
      return adopted;
    };
    const wider = await look(roots, adopt).catch((error) =>
      error instanceof Miss ? undefined : Promise.reject(error),
    );
    if (wider) [all, found] = [[...roots, ...fellows], wider];
  }

  const staying = sparedRoots(all, found);
  const free = all.filter(({ id }) => !staying.has(id));
  const own = new Set(roots.map(({ id }) => id));
  const spared = new Map([...staying].filter(([id]) => own.has(id)));
  return { free, spared, going: staying.size > 0 ? await look(free) : found };
}

/**
 * Of several roots surveyed together, those that must stay whole, by id, each with the key that protects it.
 * A root stays if a row that stays protects anything below it; then all below it stays, and may protect others.
 */
function sparedRoots(roots: readonly Row[], { rows, cascades, claims }: Survey): Map<string, Key> {
  const rootIds = new Set(roots.map(({ id }) => id));
  const protections = claims.filter(({ key }) => key.role === "protect");
  const obstacles = protections.filter(({ child }) => !rows.has(child.id));
  if (obstacles.length === 0) return new Map();

  const [up, down] = [Map.groupBy(cascades, ({ child }) => child.id), Map.groupBy(cascades, ({ parent }) => parent.id)];
  const heldBy = Map.groupBy(protections, ({ child }) => child.id);
  const blocked = new Map<string, Key>();
  const staying = new Set<string>();

  const keep = (root: string): void => {
    const open = [root];
    for (const id of open) {
      if (staying.has(id)) continue;
      staying.add(id);
      for (const claim of heldBy.get(id) ?? []) obstacles.push(claim);
      // Another root in the cascade answers for itself.
      for (const { child } of down.get(id) ?? []) if (!rootIds.has(child.id)) open.push(child.id);
    }
  };
  const block = ({ key, parent }: Edge): void => {
    const open = [parent.id];
    for (const id of open) {
      if (blocked.has(id)) continue;
      blocked.set(id, key);
      if (rootIds.has(id)) keep(id);
      for (const edge of up.get(id) ?? []) open.push(edge.parent.id);
    }
  };
  for (const obstacle of obstacles) block(obstacle);
  return new Map([...blocked].filter(([id]) => rootIds.has(id)));
}

/** Whether a row below the roots holds a claim. If the server would remove it in time is the preflight's to judge. */
export function dependsOnOrder({ free, going: { rows, claims } }: Verdict): boolean {
  const rootIds = new Set(free.map(({ id }) => id));
  return claims.some(({ child }) => rows.has(child.id) && !rootIds.has(child.id));
}
