import { Command } from "@commander-js/extra-typings";
import { VERSION } from "../version.ts";
import type { Session } from "./session.ts";

type Handler<Inputs extends unknown[]> = (session: Session, ...inputs: Inputs) => Promise<void>;

export const PAGE_SIZE = "the size of a page: 100 unless given, and 1000 at most";

export const FAST_CASCADE = "cascade set by set, with the server's foreign key triggers off";

export function examples(...lines: string[]): string {
  return `\nExample${lines.length > 1 ? "s" : ""}:\n${lines.map((line) => `  pg-drain ${line}`).join("\n")}`;
}

/** A command's file is loaded only when it runs: the queue's libraries alone take most of a second. */
export function handledBy<Inputs extends unknown[]>(
  load: () => Promise<Handler<Inputs>>,
): (...inputs: Inputs) => Promise<void> {
  return async (...inputs) => {
    const [{ Session }, handler] = await Promise.all([import("./session.ts"), load()]);
    const session = new Session(program.opts());
    await handler(session, ...inputs).finally(() => session.close());
  };
}

export const program = new Command("pg-drain")
  .description("Delete a large PostgreSQL row and all below it, and enforce retention, without a long transaction.")
  .version(VERSION)
  .option("--config <file>", "default: the nearest pg-drain.config.{ts,mjs,json}, here or above")
  .option("--no-config", "use no configuration file")
  .option("--json", "print one JSON object")
  .configureHelp({ showGlobalOptions: true, subcommandTerm: (command) => command.name() })
  .configureOutput({ outputError: () => {} })
  .exitOverride()
  .addHelpText("after", examples("plan projects 42", "run projects 42", "run --help"))
  .addHelpText("afterAll", "\nThe connection comes from DATABASE_URL or the PG* variables.");
