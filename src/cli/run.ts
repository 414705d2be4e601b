import { DrainError } from "../errors.ts";
import { estimateRows } from "../preflight/estimate.ts";
import { checkKey, parentRoot } from "../rows/parent.ts";
import { drainInForeground, installation } from "../worker/foreground.ts";
import { number, printable, progressText, sections } from "./format.ts";
import { parseKey } from "./keys.ts";
import { reportProgress } from "./progress.ts";
import { type Cli, example } from "./session.ts";

export function runCommand(cli: Cli): void {
  cli.program
    .command("run")
    .description("Drain one row now, in the foreground")
    .argument("<table>", "the parent's table, named as in SQL")
    .argument("<key...>", "its key; column=value for each column of a composite key")
    .option("-y, --yes", "do not ask")
    .option("--if-exists", "succeed if the row is already gone")
    .option("--keep-parent", "remove all below the row, and leave the row itself")
    .addHelpText("after", example("run projects 42", "run boards tenant=a id=1 --yes --json"))
    .action(async (table, words, { yes, ifExists, keepParent }) => {
      const session = cli.session();
      const engine = await session.engine();
      if ((await installation(engine)) !== "absent") {
        session.requireConfigChoice(
          "This database uses pg-drain, and without its configuration no guard or hook would apply.",
        );
      }
      const schema = await engine.schema({ table: [table] });
      const key = parseKey(schema.graph.root.table, words);
      await checkKey(engine.db, schema.graph.root.table, key);
      const root = parentRoot(schema, key);
      const name = printable(root.description);
      const estimate = (): Promise<number> => engine.db.read((tx) => estimateRows(tx, schema.graph, root));

      await session.confirm(yes, async () => {
        const tables = new Set([...schema.graph.doomed].map(({ label }) => label)).size;
        const size = await estimate().then(
          (rows) => ` (about ${number(rows)} rows in up to ${tables} tables)`,
          () => "",
        );
        return `Delete ${keepParent ? `everything below ${name}` : `${name} and everything below it`}${size} for good?`;
      });

      const signal = session.interruption();
      const observer = await reportProgress(session.logger.child({ table: schema.graph.root.table.label }), estimate);
      const options = { ifExists, keepParent, signal, observer, goOn: () => !signal.aborted };
      const result = await drainInForeground(engine, { table, key }, options).finally(observer.end);
      if (result.status === "over_budget") {
        const error = new DrainError(
          "failed",
          "interrupted",
          `Stopped after a batch. Run the same command again to finish ${name}.`,
        );
        const { deletedByTable, updatedByTable, partial, partialRows } = result;
        throw Object.assign(error, { progress: { deletedByTable, updatedByTable, partial, partialRows } });
      }
      session.print(result, sections(`Drained ${name}.`, progressText(result)));
    });
}
