import { usageError } from "../../errors.ts";
import { listDrains } from "../../store/drain-views.ts";
import { type PageRequest, pageBody } from "../../store/pages.ts";
import { DRAIN_STATUSES, type DrainStatus } from "../../store/schema.ts";
import { sections } from "../output/format.ts";
import { drainsText } from "../output/record-text.ts";
import type { Session } from "../session.ts";

export async function list(session: Session, { status, ...request }: PageRequest & { status?: string }): Promise<void> {
  const wanted = status === undefined ? undefined : parseStatus(status);
  const page = await listDrains(await session.store(), request, wanted);
  const more = page.nextPageToken && `There are more. Add: --page-token ${page.nextPageToken}`;
  session.print(
    pageBody("drains", page),
    page.items.length > 0
      ? sections(drainsText(page.items), more)
      : "No drains. For retention runs, see pg-drain status.",
  );
}

function parseStatus(text: string): DrainStatus {
  const status = DRAIN_STATUSES.find((known) => known === text.toLowerCase());
  if (status) return status;
  throw usageError("invalid_usage", `"${text}" is not a status. Use one of ${DRAIN_STATUSES.join(", ")}.`);
}
