import { type Cli, example } from "./session.ts";

export function migrateCommand(cli: Cli): void {
  cli.program
    .command("migrate")
    .description("Install or upgrade the schemas pgdrain and pgdrain_boss")
    .addHelpText("after", example("migrate"))
    .action(async () => {
      const session = cli.session();
      const { migrate } = await import("../worker/boss.ts");
      await migrate(session.pool(3));
      session.print({ status: "migrated" }, "The schemas pgdrain and pgdrain_boss are up to date.");
    });
}
