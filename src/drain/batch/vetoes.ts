import { findCulprit } from "../../catalog/culprit.ts";
import type { Graph } from "../../catalog/graph.ts";
import { canKeepRows } from "../../catalog/tables.ts";
import type { Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import type { Sql } from "../../db/sql.ts";
import { DEFAULT_LIMITS } from "../../db/transaction.ts";
import { type Probed, probeDelete, probeFindings, queueVersions, type Version } from "../../preflight/probe.ts";
import { atRows, byTable, hasIdentity, identityOf, type Row } from "../../rows/row.ts";
import { inTable } from "../../rows/select.ts";
import { Rollback } from "./rollback.ts";
import type { Counters } from "./tuple-counters.ts";

/**
 * A BEFORE trigger can keep a row, and a cascade then spares all below it. So nothing goes from below such a row until
 * its DELETE has been rehearsed. That is repeated only after someone else has updated it: a trigger may be slow, and
 * may object to a row that is half emptied.
 */
export class Vetoes {
  readonly #graph: Graph;
  readonly #known: Set<string>;
  readonly #counters: Counters;
  #versions: Version[] = [];

  constructor(graph: Graph, known: Set<string>, counters: Counters) {
    this.#graph = graph;
    this.#known = known;
    this.#counters = counters;
  }

  get released(): string[] {
    return this.#versions.map(({ id }) => id);
  }

  /** For locked rows through which the batch's own are doomed. Throws a rollback if a trigger would keep one. */
  async requireNone(tx: Connection, ancestors: readonly Row[]): Promise<void> {
    const keepable = byTable(ancestors.filter(({ table }) => canKeepRows(table)));
    if (keepable.size === 0) return;
    const versions: Version[] = [];
    for (const [physical, rows] of keepable) queueVersions(tx, inTable(physical, atRows(rows)), versions);
    await tx.flush();
    this.#versions = this.#versions.concat(versions);
    const unknown = versions.filter(({ id }) => !this.#known.has(id));
    if (unknown.length === 0) return;
    // The counters do not forget what a savepoint undoes.
    this.#counters.close(tx);
    await tx.offTheClock(DEFAULT_LIMITS.statementMs, () => this.#rehearse(tx, unknown));
    this.#counters.open(tx);
  }

  /** Queues a last look. The rows are locked, so any new version of them is the batch's own doing. */
  review(tx: Connection): void {
    for (const [physical, some] of byPhysicalTable(this.#versions.splice(0)))
      queueVersions(tx, inTable(physical, isAmong(physical, some)), this.#versions);
  }

  async #rehearse(tx: Connection, versions: readonly Version[]): Promise<void> {
    for (const [physical, all] of byPhysicalTable(versions)) {
      const probe = (some: readonly Version[]): Promise<Probed> =>
        probeDelete(tx, inTable(physical, isAmong(physical, some)), some.length);
      // In one statement a trigger can trip over another of the rows, so only a single row's objection counts.
      const suspects = all.length > 1 && (await probe(all)) === "goes" ? [] : all;
      for (const version of suspects) {
        const probed = await probe([version]);
        if (probed instanceof Error && this.#graph.hasWorkBefore(physical)) continue;
        const [finding] = probeFindings(probed, this.#graph, physical);
        if (finding)
          throw new Rollback("rejected", { finding, culprit: findCulprit(probed, this.#graph), isOnPath: true });
      }
      for (const { id } of all) this.#known.add(id);
    }
  }
}

function byPhysicalTable(versions: readonly Version[]): Map<Table, Version[]> {
  return Map.groupBy(versions, ({ physical }) => physical);
}

function isAmong(physical: Table, versions: readonly Version[]): Sql {
  const values = identityOf(physical).map((_, i) => versions.map(({ identity }) => identity[i] ?? null));
  return hasIdentity(physical, values);
}
