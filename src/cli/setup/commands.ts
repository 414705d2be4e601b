import { Option } from "@commander-js/extra-typings";
import { examples, handledBy, program } from "../program.ts";

// The commands that set pg-drain up and run its worker.

program
  .command("init")
  .description("Write a starting configuration that deletes nothing")
  .argument("[table]", "a parent's table, whose suggested entries are written commented out")
  .addHelpText("after", examples("init", "init projects"))
  .action(handledBy(async () => (await import("./init.ts")).init));

program
  .command("doctor")
  .description("Check the configuration against the database")
  .option("--all", "print every finding")
  .addOption(new Option("--strict", "for CI: fail while a reference has no rule").conflicts(["grants", "role"]))
  .option("--grants", "print the least privileges that a worker needs")
  .addOption(new Option("--role <name>", "print them for this role, not the current one").implies({ grants: true }))
  .addHelpText("after", examples("doctor", "doctor --strict", "doctor --grants --role drain_worker"))
  .action(handledBy(async () => (await import("./doctor.ts")).doctor));

program
  .command("migrate")
  .description("Install or upgrade the schemas pgdrain and pgdrain_boss")
  .option("--allow-publication <names...>", "go on although these publications would carry our tables")
  .addHelpText("after", examples("migrate"))
  .action(handledBy(async () => (await import("./migrate.ts")).migrate));

program
  .command("worker")
  .description("Run queued drains and scheduled retention; serve /metrics")
  .option("--once", "do all that is due and end, serving nothing")
  .addHelpText("after", examples("worker --config /etc/pg-drain/pg-drain.config.json", "worker --once"))
  .action(handledBy(async () => (await import("./worker.ts")).worker));
