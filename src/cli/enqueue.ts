import { checkKey, findRoot, notFound, parentRoot } from "../rows/parent.ts";
import { type DrainView, showDrain } from "../store/drain-views.ts";
import { markMayBeGone } from "../store/drains.ts";
import { enqueue } from "../store/enqueue.ts";
import { inTransaction } from "../store/store.ts";
import { listedParent } from "../worker/drain-work.ts";
import { drainsText, drainText } from "./drain-text.ts";
import { printable } from "./format.ts";
import { parseKeys } from "./keys.ts";
import { type Cli, example } from "./session.ts";

export function enqueueCommand(cli: Cli): void {
  cli.program
    .command("enqueue")
    .description("Request drains, for a worker to carry out")
    .argument("<table>", "the parents' table, which the configuration must list")
    .argument("<keys...>", "one or more keys; column=value for each column of a composite key")
    .option("-y, --yes", "do not ask")
    .option("--if-exists", "accept a row that is already gone")
    .option("--delay <duration>", "wait at least this long, such as '7 days'")
    .option("--requested-by <name>", "who asked (default: the database user)")
    .addHelpText(
      "after",
      example("enqueue projects 42", "enqueue projects 7 8 9 --delay '2 hours' --requested-by ticket-1234 --yes"),
    )
    .action(async (table, words, { yes, ifExists, delay, requestedBy }) => {
      const session = cli.session();
      const engine = await session.engine();
      const schema = await listedParent(engine, table);
      const parent = schema.graph.root.table;
      const keys = parseKeys(parent, words);
      const roots = keys.map((key) => ({ ...parentRoot(schema, key), guard: undefined }));
      for (const root of roots) {
        await checkKey(engine.db, parent, root.values);
        if (!ifExists && (await engine.db.readAtLength((tx) => findRoot(tx, root))).rows.length === 0)
          throw notFound(root);
      }
      const store = await session.store();
      const subject =
        roots.length === 1 ? printable(roots[0]?.description ?? "") : `${roots.length} rows of ${parent.label}`;
      await session.confirm(yes, () => `Have ${subject} and everything below deleted for good?`);

      const drains = await inTransaction(store, async (tx) => {
        const ids = (await enqueue(tx.$client, { table, keys, delay, requestedBy })).map(({ id }) => BigInt(id));
        await markMayBeGone(tx, ids);
        const views: DrainView[] = [];
        for (const id of ids) views.push(await showDrain(tx, id));
        return views;
      });
      if (drains[0] && drains.length === 1) session.print(drains[0], drainText(drains[0]));
      else session.print({ drains }, drainsText(drains));
    });
}
