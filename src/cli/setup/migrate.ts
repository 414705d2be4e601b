import { migrate as migrateSchemas } from "../../worker/migrate.ts";
import type { Session } from "../session.ts";

export async function migrate(session: Session, options: { allowPublication?: string[] }): Promise<void> {
  await migrateSchemas(session.pool(3), { allowPublications: options.allowPublication });
  session.print({ status: "migrated" }, "The schemas pgdrain and pgdrain_boss are up to date.");
}
