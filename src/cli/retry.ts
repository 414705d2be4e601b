import { retryDrain } from "../store/brakes.ts";
import { parseId } from "../store/drains.ts";
import { type Cli, example } from "./session.ts";
import { printDrain } from "./show.ts";

export function retryCommand(cli: Cli): void {
  cli.program
    .command("retry")
    .description("Queue a failed, refused or cancelled drain again; it goes on from where it stopped")
    .argument("<id>", "the drain", parseId)
    .addHelpText("after", example("retry 17"))
    .action(async (id) => {
      const session = cli.session();
      await retryDrain(await session.store(), id);
      await printDrain(session, id);
    });
}
