import { migrate as migrateSchemas } from "../worker/boss.ts";
import type { Session } from "./session.ts";

export async function migrate(session: Session): Promise<void> {
  await migrateSchemas(session.pool(3));
  session.print({ status: "migrated" }, "The schemas pgdrain and pgdrain_boss are up to date.");
}
