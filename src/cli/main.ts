#!/usr/bin/env node
import { Command, CommanderError } from "@commander-js/extra-typings";
import { toDrainError } from "../db/errors.ts";
import { usageError } from "../errors.ts";
import { VERSION } from "../version.ts";
import { cancelCommand } from "./cancel.ts";
import { doctorCommand } from "./doctor.ts";
import { enqueueCommand } from "./enqueue.ts";
import { EXIT_CODES, reportError } from "./exit.ts";
import { initCommand } from "./init.ts";
import { listCommand } from "./list.ts";
import { migrateCommand } from "./migrate.ts";
import { pauseCommands } from "./pause.ts";
import { planCommand } from "./plan.ts";
import { retentionCommands } from "./retention.ts";
import { retryCommand } from "./retry.ts";
import { runCommand } from "./run.ts";
import { type Cli, example, Session } from "./session.ts";
import { showCommand } from "./show.ts";
import { waitCommand } from "./wait.ts";
import { workerCommand } from "./worker.ts";

const program = new Command("pg-drain")
  .description(
    "Delete a large PostgreSQL row and everything below it, and enforce retention, without a long transaction.",
  )
  .version(VERSION)
  .option("--config <file>", "the configuration (default: pg-drain.config.ts, .mjs or .json in this directory)")
  .option("--no-config", "use no configuration file")
  .option("--json", "print one JSON object")
  .configureHelp({ showGlobalOptions: true })
  .configureOutput({ outputError: () => {} })
  .exitOverride()
  .addHelpText(
    "after",
    `${example("plan projects 42", "run projects 42")}\n\nThe connection comes from DATABASE_URL or the PG* variables.`,
  );

let session: Session | undefined;
const cli: Cli = {
  program: program as unknown as Command,
  session: () => {
    session ??= new Session(program.opts());
    return session;
  },
};
const commands = [
  ...[initCommand, planCommand, runCommand, doctorCommand, migrateCommand, workerCommand, enqueueCommand],
  ...[listCommand, showCommand, waitCommand, pauseCommands, cancelCommand, retryCommand, retentionCommands],
];
for (const add of commands) add(cli);

try {
  await program.parseAsync();
} catch (error) {
  const asJson = process.argv.includes("--json");
  if (!(error instanceof CommanderError)) reportError(toDrainError(error), asJson);
  else if (error.code === "commander.help" && error.exitCode !== 0) process.exitCode = EXIT_CODES.usage;
  else if (error.exitCode !== 0)
    reportError(usageError("invalid_usage", `${error.message.replace(/^error: /, "")} (see --help)`), asJson);
}
await session?.close();
// A hook that never returned, or a client that the configuration opened, must not keep the process alive.
process.stdout.write("", () => process.exit());
