import { DrainError, usageError } from "../errors.ts";
import { cancelDrain } from "../store/brakes.ts";
import { parseId } from "../store/drains.ts";
import { endRun, unfinishedRun } from "../store/runs.ts";
import { inTransaction } from "../store/store.ts";
import { requireKnownPolicy } from "./pause.ts";
import { type Cli, example } from "./session.ts";
import { printDrain } from "./show.ts";

export function cancelCommand(cli: Cli): void {
  cli.program
    .command("cancel")
    .description("Withdraw a drain, or end a policy's current run")
    .argument("[id]", "the drain", parseId)
    .option("--force", "also if the drain has changed rows, which stay changed")
    .option("--policy <name>", "end this policy's unfinished run instead")
    .addHelpText("after", example("cancel 17", "cancel --policy succeeded"))
    .action(async (id, { force = false, policy }) => {
      if ((id === undefined) === (policy === undefined))
        throw usageError("invalid_usage", "Say what to cancel: a drain's id, or --policy <name>.");
      const session = cli.session();
      const store = await session.store();
      if (id !== undefined) return cancelDrain(store, id, force).then(() => printDrain(session, id));

      await requireKnownPolicy(session, policy as string);
      const run = await unfinishedRun(store, policy as string);
      if (!run)
        throw new DrainError(
          "refused",
          "wrong_status",
          `Policy ${policy} has no unfinished run. To stop later ones, pause it.`,
        );
      await inTransaction(store, (tx) => endRun(tx, run.id, "cancelled"));
      session.print(
        { id: String(run.id), policy, status: "cancelled" },
        `Cancelled run ${run.id} of policy ${policy}.`,
      );
    });
}
