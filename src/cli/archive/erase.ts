import { nameOf } from "../../archive/archives.ts";
import { erase, planErasure } from "../../archive/erase.ts";
import { addTallies, total } from "../../drain/counts.ts";
import { checkKey } from "../../rows/parent.ts";
import { describeRow } from "../../rows/row.ts";
import { parseKey } from "../drain/keys.ts";
import { EXIT_CODES } from "../exit.ts";
import { counted, findingsText, printable, sections, table } from "../output/format.ts";
import type { Session } from "../session.ts";
import { waitingIn } from "./manage.ts";

export async function eraseRow(
  session: Session,
  name: string,
  words: string[],
  { yes }: { yes?: boolean },
): Promise<void> {
  const engine = await session.engine();
  await session.store();
  session.requireConfigChoice("Without the configuration, no link would be followed.");
  const schema = await engine.schema({ table: [name] });
  const parent = schema.graph.root.table;
  const key = parseKey(parent, words);
  await checkKey(engine.db, parent, key);
  const plan = await planErasure(engine, schema, key);

  const { status, erasedByTable, blankedByTable, archives, findings } = plan.result;
  const row = printable(describeRow(parent, key));
  const what = `${counted(total(erasedByTable), "row")} of ${row} from the archive of ${nameOf(archives)}`;
  if (archives.length > 0) await session.confirm(yes, () => `Erase ${what}, for good?`);
  await erase(engine, plan, waitingIn(session));

  const labels = Object.keys(addTallies(erasedByTable, blankedByTable)).sort();
  const counts = labels.map((label) => [label, erasedByTable[label] ?? 0, blankedByTable[label] ?? 0]);
  session.print(
    { table: parent.label, key, ...plan.result },
    sections(
      archives.length > 0 ? `Erased ${what}.` : `Found nothing of ${row} to erase in any archive.`,
      status === "incomplete" && "The erasure is incomplete: an archive may still hold something of it.",
      counts.length > 0 && table(["Table", "Erased", "Blanked"], counts),
      findings.length > 0 && findingsText(findings),
    ),
  );
  if (status !== "erased") process.exitCode = EXIT_CODES.failed;
}
