import type { Client } from "pg";
import { columnNames } from "../catalog/expressions.ts";
import type { Column } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { Pipeline } from "../db/pipeline.ts";
import { PRINTING } from "../db/settings.ts";
import { raw, sql } from "../db/sql.ts";
import { fromSelection, type Selection } from "../rows/select.ts";

const BUFFER_CHARACTERS = 2 ** 18;

/**
 * Passes the rows to `write` as lines of JSON, with each value as the text that its type prints. Rows can be of any
 * size, so the socket rests while a buffer is written. The selection must hold none of the user's SQL.
 */
export async function streamLines(
  tx: Connection,
  rows: Selection,
  columns: readonly Column[],
  write: (lines: string[]) => Promise<void>,
): Promise<void> {
  const socket = (tx.client as Client).connection.stream;
  let [lines, characters, writing] = [[] as string[], 0, Promise.resolve()];
  const flush = (): void => {
    const full = lines;
    [lines, characters] = [[], 0];
    socket.pause();
    writing = writing.then(() => write(full));
    // After a failure the rest is read and dropped, which leaves the connection usable.
    const latest = writing;
    void latest.catch(() => {}).then(() => latest === writing && socket.resume());
  };

  // A slow disk holds the statement up.
  const settings = Object.entries({ ...PRINTING, statement_timeout: "0" });
  const query = sql`SELECT ${columnNames(columns)} FROM ${fromSelection(rows)} WHERE ${rows.where}`;
  const keys = columns.map(({ name }, i) => `${i > 0 ? "," : ""}${JSON.stringify(name)}:`);
  const pipeline = new Pipeline(
    [...settings.map(([name, value]) => raw(`SET LOCAL ${name} = '${value}'`)), query],
    tx.comment,
  );
  pipeline.handleDataRow = ({ fields }): void => {
    let line = '{"row":{';
    for (let i = 0; i < keys.length; i++) line += keys[i] + JSON.stringify(fields[i]);
    lines.push(`${line}}}`);
    characters += line.length;
    if (characters >= BUFFER_CHARACTERS) flush();
  };
  await tx.flush();
  const [read] = await Promise.allSettled([tx.client.query(pipeline)]);
  if (lines.length > 0) flush();
  await writing;
  if (read.status === "rejected") throw read.reason;
}
