import { from } from "../catalog/expressions.ts";
import type { Connection } from "../db/connection.ts";
import { condition, raw, sql } from "../db/sql.ts";
import { addTallies, progressOf, total } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import type { Finding } from "../errors.ts";
import { DryPass, Ledger } from "./dry-pass.ts";
import { limitFindings, sizeFindings } from "./limit.ts";
import { startRun } from "./phases.ts";
import { type Expiry, expiryRequests } from "./policy.ts";
import { overdueSeconds } from "./run.ts";
import type { DryRun } from "./types.ts";

/** What a run would do now. It changes nothing, and keeps a note of the rows that would have gone instead. */
export async function dryRun(engine: Engine, policy: string): Promise<DryRun> {
  const { run, findings } = await startRun(engine, policy);
  const ledger = new Ledger();
  const skipped: Record<string, number>[] = [];
  let rowsWithoutTime = 0;
  let tooMany: Finding[] = [];

  for (const request of expiryRequests(engine.config, policy)) {
    const schema = await engine.schema(request);
    const expiry = request.resolve(schema);
    let pass = await new DryPass(engine, schema, expiry, run.cutoff, ledger).run(false);
    if (!expiry.link) tooMany = await sizeFindings(engine.db, run, expiry);
    while (pass.freed > 0 && total(pass.skippedByKey) > 0)
      pass = await new DryPass(engine, schema, expiry, run.cutoff, ledger).run(true);
    skipped.push(pass.skippedByKey);
    if (!expiry.link) rowsWithoutTime = await engine.db.readAtLength((tx) => countTimeless(tx, expiry));
  }

  const counts = { ...progressOf(ledger, []), skippedByKey: addTallies(...skipped) };
  return {
    policy,
    cutoff: run.cutoff,
    ...counts,
    rowsWithoutTime,
    overdueSeconds: await overdueSeconds(engine, run),
    findings: [...findings, ...(tooMany.length > 0 ? tooMany : limitFindings(run, counts))],
  };
}

async function countTimeless(tx: Connection, { source, time, where }: Expiry): Promise<number> {
  return Number(
    await tx.value(
      sql`SELECT count(*) FROM ${from(source)} WHERE ${raw(time.column.sqlName)} IS NULL AND ${condition(where)}`,
    ),
  );
}
