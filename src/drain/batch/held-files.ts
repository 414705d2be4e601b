import type { Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { catalog } from "../../db/sql.ts";
import { finding } from "../../findings/catalogue.ts";
import { Rollback } from "./rollback.ts";

/** No tuple counter shows a DROP or TRUNCATE by a batch's trigger, so the files of the tables with holds are compared. */
export class HeldFiles {
  readonly #tables: readonly Table[];
  #files: string[][] = [];

  constructor(tables: Iterable<Table>) {
    this.#tables = [...tables];
  }

  /** A partition or heir may be newer than the schema. */
  open(tx: Connection): void {
    const [oids, labels] = [this.#tables.map(({ oid }) => oid), this.#tables.map(({ label }) => label)];
    const query = catalog`
      WITH RECURSIVE held (oid, label) AS (
        SELECT * FROM unnest(${oids}::oid[], ${labels}::text[])
        UNION SELECT inhrelid, label FROM held JOIN pg_inherits ON inhparent = held.oid)
      SELECT oid, relfilenode, label FROM held JOIN pg_class USING (oid) WHERE relkind = 'r'`;
    tx.queue(query, ({ rows }) => (this.#files = rows));
  }

  /** Only the batch's own lock tells its doing from another session's. */
  async requireSame(tx: Connection): Promise<void> {
    await tx.flush();
    const [oids, filenodes, labels] = [0, 1, 2].map((i) => this.#files.map((file) => file[i]));
    const table = await tx.value(catalog`
      SELECT label FROM unnest(${oids}::oid[], ${filenodes}::oid[], ${labels}::text[]) held (oid, filenode, label)
      WHERE CASE WHEN pg_relation_filenode(oid) IS DISTINCT FROM filenode THEN oid IN (
        SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'AccessExclusiveLock') END LIMIT 1`);
    if (table) throw new Rollback("bypassed", { finding: finding("protect_bypassed", { table }) });
  }
}
