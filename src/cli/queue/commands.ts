import { examples, handledBy, PAGE_SIZE, program } from "../program.ts";

// The commands that look at queued work and steer it.

program
  .command("status")
  .description("Show all that runs, waits, is paused or has failed")
  .option("--watch", "show it again every 2 seconds, until Ctrl-C")
  .addHelpText("after", examples("status", "status --watch"))
  .action(handledBy(async () => (await import("./show.ts")).status));

program
  .command("list")
  .description("List drains, newest first")
  .option("--status <status>", "only those with this status, such as queued or failed")
  .option("--max-results <number>", PAGE_SIZE)
  .option("--page-token <token>", "go on from an earlier page")
  .addHelpText("after", examples("list --status failed"))
  .action(handledBy(async () => (await import("./show.ts")).list));

program
  .command("show")
  .description("Show how a drain or run stands, who asked for it, and what has gone")
  .argument("[id]", "the drain")
  .option("--run <id>", "a retention run's id, in place of a drain's")
  .addHelpText("after", examples("show 17", "show --run 4"))
  .action(handledBy(async () => (await import("./show.ts")).show));

program
  .command("wait")
  .description("Wait until a drain ends; exit with 0 only if it completed")
  .argument("<id>", "the drain")
  .option("--timeout <duration>", "give up after this long, such as '10 minutes'")
  .addHelpText("after", examples("wait 17 --timeout '10 minutes'"))
  .action(handledBy(async () => (await import("./show.ts")).wait));

for (const [verb, description] of [
  ["pause", "Stop a drain, a policy or everything; no later batch commits"],
  ["resume", "Lift a pause"],
] as const) {
  const command = program
    .command(verb)
    .description(description)
    .argument("[id]", "one drain")
    .option("--all", "every drain, policy and hook")
    .option("--policy <name>", "one retention policy")
    .addHelpText("after", examples(`${verb} 17`, `${verb} --policy succeeded`, `${verb} --all`))
    .action(handledBy(async () => (await import("./steer.ts"))[verb]));
  if (verb === "pause")
    command
      .option("--reason <text>", "why, for whoever reads status")
      .option("--for <duration>", "lift it after this long, such as '2 hours'");
}

program
  .command("throttle")
  .description("Show or set one rate for all workers and foreground work")
  .option("--rows-per-second <number>", "the most rows that they change together in a second")
  .option("--reset", "go back to each process's configured rate")
  .addHelpText("after", examples("throttle --rows-per-second 500", "throttle --reset"))
  .action(handledBy(async () => (await import("./throttle.ts")).throttle));

program
  .command("cancel")
  .description("Withdraw a drain, or end a policy's current run")
  .argument("[id]", "the drain")
  .option("--force", "also if the drain has changed rows, which stay changed")
  .option("--policy <name>", "end this policy's unfinished run instead")
  .addHelpText("after", examples("cancel 17", "cancel --policy succeeded"))
  .action(handledBy(async () => (await import("./steer.ts")).cancel));

program
  .command("retry")
  .description("Let a failed, refused or cancelled drain go on")
  .argument("[ids...]", "the drains")
  .option("--all-failed", "every failed drain")
  .option("--all-refused", "every refused request whose row is still there")
  .addHelpText("after", examples("retry 17 18", "retry --all-failed"))
  .action(handledBy(async () => (await import("./steer.ts")).retry));
