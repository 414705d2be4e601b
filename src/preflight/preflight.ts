import { z } from "zod";
import type { Graph } from "../catalog/graph.ts";
import { canBlock } from "../catalog/keys.ts";
import type { Schema } from "../catalog/load.ts";
import { reach } from "../catalog/order.ts";
import type { Key } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { stepToEnd } from "../db/locks.ts";
import type { Finding } from "../errors.ts";
import type { Root } from "../rows/root.ts";
import { describeRow, nameOf, type Row, uniqueRows } from "../rows/row.ts";
import { Census, censusStateSchema, type Level } from "./census.ts";
import { lingering } from "./firing-order.ts";
import { followSetting, keysToFollow } from "./follow.ts";
import { hasDeleteTriggers, probeDelete, probeFindings } from "./probe.ts";
import { rehearseUpdate } from "./rehearse.ts";

const findingSchema = z.object({
  code: z.string(),
  severity: z.enum(["error", "warning"]),
  problem: z.string(),
  remedy: z.string(),
  key: z.string().optional(),
});

export const preflightStateSchema = z.object({ findings: z.array(findingSchema), census: censusStateSchema });
export type PreflightState = z.infer<typeof preflightStateSchema>;

const READ_ONLY: Finding = {
  code: "read_only",
  severity: "warning",
  problem: "The connection is read-only, so the parent's DELETE and any SET NULL or SET DEFAULT were not rehearsed.",
  remedy: "A drain rehearses them before it deletes anything.",
};

/** The keys that can block, and the cascades that lead to them. Nothing else is read. */
function keysToRead(graph: Graph): Set<Key> {
  return reach(graph.keys.filter(canBlock), (key) =>
    key.parent.leaves.flatMap((leaf) => graph.keysFrom(leaf).filter(({ role }) => role === "cascade")),
  );
}

/** Whether the rows can be read and their changes rehearsed, given what the catalog showed. */
export function canReadRows(schemaFindings: readonly Finding[]): boolean {
  return !schemaFindings.some(({ code }) => ["missing_grant", "row_security", "rule", "foreign_table"].includes(code));
}

/** Looks, step by step, for rows that would make the server refuse the root's DELETE. Changes nothing. */
export class Preflight {
  readonly #db: Database;
  readonly #schema: Schema;
  readonly #root: Root;
  readonly #state: PreflightState;
  readonly #census: Census;

  /** Moves `state` on in place; the findings gather there. */
  constructor(db: Database, schema: Schema, root: Root, state: PreflightState) {
    this.#db = db;
    this.#schema = schema;
    this.#root = root;
    this.#state = state;
    const { graph } = schema;
    const visit = (tx: Connection, levels: readonly Level[], roots: readonly Row[]): Promise<void> =>
      this.#check(tx, levels, roots);
    this.#census = new Census(
      db,
      { graph, root, keys: keysToRead(graph), mode: "REPEATABLE READ", visit },
      state.census,
    );
  }

  /** Says whether all is done. */
  async step(): Promise<boolean> {
    const { keys } = this.#schema.graph;
    const isOpen = keys.some((key) => canBlock(key) && !this.#hasFinding(key));
    if (isOpen && !(await this.#census.step())) return false;

    const needsProbe = hasDeleteTriggers(this.#root);
    if (needsProbe || keys.some(({ role }) => role === "rewrite")) {
      if (!(await this.#db.read((tx) => tx.canWrite(), "READ COMMITTED"))) this.#state.findings.push(READ_ONLY);
      else if (needsProbe)
        this.#state.findings.push(...probeFindings(await probeDelete(this.#db, this.#root), this.#root.source.table));
    }
    return true;
  }

  #hasFinding(key: Key): boolean {
    return this.#state.findings.some((finding) => finding.key === key.label);
  }

  async #check(tx: Connection, levels: readonly Level[], roots: readonly Row[]): Promise<void> {
    const { graph } = this.#schema;
    for (const { edges, depth } of levels) {
      for (const [key, claims] of Map.groupBy(edges, (edge) => edge.key)) {
        if (!canBlock(key) || this.#hasFinding(key)) continue;
        const late = await lingering(tx, graph, roots, key, claims, depth);
        if (!late[0]) continue;
        const finding =
          key.role === "protect"
            ? await protection(tx, this.#schema, key, late[0].parent)
            : await rehearseUpdate(
                { tx, graph, roots, key, canWrite: await tx.canWrite() },
                uniqueRows(late.map(({ child }) => child)),
              );
        if (finding) this.#state.findings.push(finding);
      }
    }
  }
}

/** The whole preflight at once. */
export async function preflightFindings(db: Database, schema: Schema, root: Root): Promise<Finding[]> {
  const state: PreflightState = { findings: [], census: {} };
  await stepToEnd(new Preflight(db, schema, root, state));
  return state.findings;
}

export async function protection(tx: Connection, { allKeys }: Schema, key: Key, row: Row): Promise<Finding> {
  const name = await nameOf(tx, row);
  return {
    code: "protected",
    severity: "error",
    key: key.label,
    problem: `${key.label} (${key.action}) protects ${name ? describeRow(row.table, name.values) : row.table.label}.`,
    remedy: `Delete those rows of ${key.child.table.label} first, or have them deleted with ${followSetting(keysToFollow(key, allKeys))}.`,
  };
}
