import { showDrain } from "../store/drain-views.ts";
import { parseId } from "../store/drains.ts";
import { drainText } from "./drain-text.ts";
import { type Cli, example, type Session } from "./session.ts";

export async function printDrain(session: Session, id: bigint): Promise<void> {
  const drain = await showDrain(await session.store(), id);
  session.print(drain, drainText(drain));
}

export function showCommand(cli: Cli): void {
  cli.program
    .command("show")
    .description("Show one drain: its status, its counts, and what it waits for")
    .argument("<id>", "the drain", parseId)
    .addHelpText("after", example("show 17"))
    .action((id) => printDrain(cli.session(), id));
}
