import { raw } from "../../db/sql.ts";
import { checkPolicy, refuseOnErrors } from "../../retention/check.ts";
import { inAnySchema } from "../../retention/schemas.ts";
import { runViews } from "../../store/run-views.ts";
import { requestRun } from "../../store/runs.ts";
import type { Session } from "../session.ts";
import { runQuestion } from "./question.ts";

export async function retentionEnqueue(session: Session, policy: string, { yes }: { yes?: boolean }): Promise<void> {
  const engine = await session.engine();
  await inAnySchema(engine, policy, async (own) => refuseOnErrors({ policy }, await checkPolicy(own, policy)));
  const store = await session.store();
  await session.confirm(yes, () => runQuestion(engine, policy));
  const user = await engine.db.withConnection((connection) => connection.value(raw("SELECT session_user")));
  const [run] = await runViews(store, [await requestRun(store, engine.config, policy, user as string)]);
  if (run)
    session.print(run, `Run ${run.id} of policy ${policy} is ${run.status}. Follow it with: pg-drain retention list`);
}
