import type { ClientBase } from "pg";
import { Connection } from "./connection.ts";
import type { Result } from "./pipeline.ts";
import { raw, type Sql } from "./sql.ts";

/** A connection with no server, to show what some work would send. A statement returns its example, or else no row. */
export class Transcript extends Connection {
  readonly statements: Sql[] = [];

  constructor() {
    super(undefined as unknown as ClientBase);
  }

  override queue(statement: Sql, onResult?: (result: Result) => void, example?: () => string[][]): void {
    const rows = example?.() ?? [];
    this.statements.push(statement);
    onResult?.({ command: "", rowCount: rows.length, rows });
  }

  override set(name: string, value: string | number): void {
    this.queue(raw(`SET LOCAL ${name} = ${value}`));
  }

  override share(): Sql {
    return raw("pg_catalog.current_setting('pgdrain.keys')");
  }
}
