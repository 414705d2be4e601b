import type { Client } from "pg";
import { columnNames } from "../catalog/expressions.ts";
import type { Column } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { Pipeline } from "../db/pipeline.ts";
import { PRINTING } from "../db/settings.ts";
import { raw, sql } from "../db/sql.ts";
import { fromSelection, type Selection } from "../rows/select.ts";

const BUFFER_BYTES = 2 ** 19;
/** Lines become bytes this soon, before the garbage collector has to copy their many short strings. */
const PIECE_CHARACTERS = 2 ** 14;

const NEEDS_ESCAPE = /["\\]|[^ -\uffff]/;

/** For a short value, a call of JSON.stringify costs more than all else that is done with it. */
function asJson(value: string | null | undefined): string {
  return typeof value === "string" && !NEEDS_ESCAPE.test(value) ? `"${value}"` : JSON.stringify(value);
}

/**
 * Passes the rows to `write` as lines of JSON, with each value as the text that its type prints. Rows can be of any
 * size, so the socket rests while a buffer is written. The selection must hold none of the user's SQL.
 */
export async function streamLines(
  tx: Connection,
  rows: Selection,
  columns: readonly Column[],
  write: (lines: Buffer, rows: number) => Promise<void>,
): Promise<void> {
  const socket = (tx.client as Client).connection.stream;
  let text = "";
  let waiting = { pieces: [] as Buffer[], bytes: 0, rows: 0 };
  let writing = Promise.resolve();
  const flush = (): void => {
    const full = waiting;
    waiting = { pieces: [], bytes: 0, rows: 0 };
    socket.pause();
    writing = writing.then(() => write(Buffer.concat(full.pieces), full.rows));
    // After a failure the rest is read and dropped, which leaves the connection usable.
    const latest = writing;
    void latest.catch(() => {}).then(() => latest === writing && socket.resume());
  };
  const encode = (): void => {
    const piece = Buffer.from(text);
    text = "";
    waiting.pieces.push(piece);
    waiting.bytes += piece.length;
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
    text += '{"row":{';
    for (let i = 0; i < keys.length; i++) text += keys[i] + asJson(fields[i]);
    text += "}}\n";
    waiting.rows++;
    if (text.length >= PIECE_CHARACTERS) encode();
    if (waiting.bytes >= BUFFER_BYTES) flush();
  };
  await tx.flush();
  const [read] = await Promise.allSettled([tx.client.query(pipeline)]);
  encode();
  if (waiting.rows > 0) flush();
  await writing;
  if (read.status === "rejected") throw read.reason;
}
