import { columnNames } from "../../catalog/expressions.ts";
import { canKeepRows } from "../../catalog/tables.ts";
import type { Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import type { Database } from "../../db/database.ts";
import type { Finding } from "../../errors.ts";
import { probeDelete } from "../../preflight/probe.ts";
import { lockVersions } from "../../rows/lock.ts";
import { byTable, hasIdentity, identityOf, type Row, uniqueRows } from "../../rows/row.ts";
import { inLeaf } from "../../rows/select.ts";
import { asMiss, Miss } from "../batch/miss.ts";
import type { Done } from "../batch/plan.ts";

/** A batch calls this before its first change, with the locked rows through which its own rows are doomed. */
type RequireNoHold = (tx: Connection, ancestors: readonly Row[]) => Promise<void>;

interface Question {
  readonly leaf: Table;
  readonly rows: readonly Row[];
  readonly identities: readonly string[][];
}

const versionOf = ({ id, xmin }: Row): string => `${id} ${xmin}`;

/**
 * A BEFORE trigger can keep a row, and a cascade then spares all below it. So nothing goes from below such a row until
 * its DELETE has been rehearsed: once a slice, and again after each update of it.
 */
export class Holds {
  readonly #db: Database;
  readonly #released = new Set<string>();

  constructor(db: Database) {
    this.#db = db;
  }

  /** A rehearsal would spoil the batch's counters, so the batch is given up for it and then run again. */
  async heed(runBatch: (requireNoHold: RequireNoHold) => Promise<Done | Miss>): Promise<Done | Miss> {
    let questions: Question[] = [];
    const outcome = await runBatch(async (tx, ancestors) => {
      questions = await this.#openQuestions(tx, ancestors);
      if (questions.length > 0) throw new Miss("locked");
    });
    if (questions.length === 0) return outcome;
    // The second run asks nothing, or a row that is updated all the time would never be released.
    return (await this.#ask(questions).catch(asMiss)) ?? runBatch(async () => {});
  }

  async #openQuestions(tx: Connection, ancestors: readonly Row[]): Promise<Question[]> {
    const open = ancestors.filter((row) => canKeepRows(row.table) && !this.#released.has(versionOf(row)));
    const questions: Question[] = [];
    for (const [leaf, rows] of byTable(uniqueRows(open))) {
      const identities = await lockVersions(tx, leaf, rows, "FOR SHARE", columnNames(identityOf(leaf)));
      questions.push({ leaf, rows, identities: identities as string[][] });
    }
    return questions;
  }

  async #ask(questions: readonly Question[]): Promise<Miss | undefined> {
    for (const { leaf, rows, identities } of questions) {
      const probe = (some: readonly string[][]): Promise<Finding[]> =>
        probeDelete(this.#db, inLeaf(leaf, hasIdentity(leaf, some)));
      // In one statement a trigger can trip over another of the rows, so only a single row's objection counts.
      for (const identity of (await probe(identities)).length > 0 ? identities : []) {
        const [finding] = await probe([identity]);
        if (finding) return new Miss("rejected", { finding });
      }
      for (const row of rows) this.#released.add(versionOf(row));
    }
    return undefined;
  }
}
