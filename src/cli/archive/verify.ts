import { total } from "../../drain/counts.ts";
import { type VerifyResult, verifyWith } from "../../library/verify.ts";
import { logWait } from "../../observe/log.ts";
import { describeRow } from "../../rows/row.ts";
import { parseKey } from "../drain/keys.ts";
import { EXIT_CODES } from "../exit.ts";
import { counted, findingsText, printable, sections, table } from "../output/format.ts";
import type { Session } from "../session.ts";

export async function verify(
  session: Session,
  tableName: string,
  words: string[],
  options: { value?: string[] },
): Promise<void> {
  const { engine, schema } = await session.open(tableName, "no link would be searched");
  const key = parseKey(schema.graph.root.table, words);
  const result = await verifyWith(engine, schema, key, {
    values: options.value,
    onWait: (wait) => logWait(session.logger, wait),
  });
  session.print(result, verifyText(result, printable(describeRow(schema.graph.root.table, key))));
  if (result.status !== "erased") process.exitCode = EXIT_CODES.failed;
}

function verifyText(result: VerifyResult, name: string): string {
  const { status, rowsByColumn, kept, archives, owedHookCalls, checked, database, checkedAt, drain, findings } = result;
  const verdict = {
    erased: `Nothing is left of ${name}${total(kept) > 0 ? ", but what its rules keep" : ""}.`,
    remains: `Something is left of ${name}.`,
    unverified: `Unverified: nothing was found of ${name}, but not every place could be searched.`,
  }[status];
  const record = drain ? `Its drain ${drain.id} is ${drain.status}.` : "No drain of this one row is on record.";
  return sections(
    `${verdict}\nSearched ${counted(checked.length, "column")} in database ${printable(database)} at ${checkedAt}. ${record}`,
    total(rowsByColumn) > 0 && table(["Column", "Rows"], Object.entries(rowsByColumn)),
    total(kept) > 0 && table(["Kept on purpose", "Rows"], Object.entries(kept)),
    archives.length > 0 &&
      [
        ...archives.map(({ kind, id }) => `The archive of ${kind} ${id} holds rows of it.`),
        "Take them out with pg-drain archive erase. Rows that only hold a value go with their archive: pg-drain archive drop.",
      ].join("\n"),
    owedHookCalls > 0 &&
      `Rows of it wait in ${counted(owedHookCalls, "call")} that a hook is owed, until that hook has returned.`,
    findings.length > 0 && findingsText(findings),
  );
}
