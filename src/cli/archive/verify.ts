import { findTraces } from "../../archive/verify.ts";
import { total } from "../../drain/counts.ts";
import { installation } from "../../foreground/open.ts";
import { checkKey } from "../../rows/parent.ts";
import { describeRow } from "../../rows/row.ts";
import { parseKey } from "../drain/keys.ts";
import { EXIT_CODES } from "../exit.ts";
import { counted, findingsText, printable, sections, table } from "../output/format.ts";
import type { Session } from "../session.ts";

export async function verify(session: Session, tableName: string, words: string[]): Promise<void> {
  const engine = await session.engine();
  const store = await installation(engine);
  if (store !== "absent")
    session.requireConfigChoice(
      "This database uses pg-drain, and without its configuration no link would be searched.",
    );
  const schema = await engine.schema({ table: [tableName] });
  const key = parseKey(schema.graph.root.table, words);
  await checkKey(engine.db, schema.graph.root.table, key);
  const traces = await findTraces(engine.db, schema, key, store);

  const { rowsByTable, archives, checked, findings } = traces;
  const isErased = total(rowsByTable) + archives.length === 0;
  const name = printable(describeRow(schema.graph.root.table, key));
  const drops = archives.map(({ kind, id }) => {
    const command = `pg-drain archive drop ${kind === "run" ? "--run " : ""}${id}`;
    return `The archive of ${kind} ${id} holds rows of it. Erase that with: ${command}`;
  });
  session.print(
    { status: isErased ? "erased" : "remains", ...traces },
    sections(
      `${isErased ? "Nothing" : "Something"} is left of ${name}. Searched ${counted(checked.length, "column")}.`,
      total(rowsByTable) > 0 && table(["Table", "Rows"], Object.entries(rowsByTable)),
      ...drops,
      findings.length > 0 && findingsText(findings),
    ),
  );
  if (!isErased) process.exitCode = EXIT_CODES.failed;
}
