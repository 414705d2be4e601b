import { Option } from "@commander-js/extra-typings";
import { listDrains } from "../store/drain-views.ts";
import { pageBody } from "../store/pages.ts";
import { DRAIN_STATUSES } from "../store/schema.ts";
import { drainsText } from "./drain-text.ts";
import { sections } from "./format.ts";
import { type Cli, example } from "./session.ts";

export function listCommand(cli: Cli): void {
  cli.program
    .command("list")
    .description("List drains, newest first")
    .addOption(new Option("--status <status>", "only those with this status").choices(DRAIN_STATUSES))
    .option("--max-results <number>", "the size of a page: 100 unless given, and 1000 at most")
    .option("--page-token <token>", "go on from an earlier page")
    .addHelpText("after", example("list --status failed"))
    .action(async ({ status, ...request }) => {
      const session = cli.session();
      const page = await listDrains(await session.store(), request, status);
      const more = page.nextPageToken && `There are more. Add: --page-token ${page.nextPageToken}`;
      session.print(
        pageBody("drains", page),
        page.items.length > 0 ? sections(drainsText(page.items), more) : "No drains.",
      );
    });
}
