import { from } from "../catalog/expressions.ts";
import { createIndexStatement } from "../catalog/indexes.ts";
import { validateLink, validateWhere } from "../catalog/validate.ts";
import type { Connection } from "../db/connection.ts";
import { isTimeout, messageOf } from "../db/errors.ts";
import { outwaitLocks } from "../db/locks.ts";
import { raw, sql } from "../db/sql.ts";
import type { Engine } from "../drain/engine.ts";
import { errorsAmong, type Finding, refusal } from "../errors.ts";
import { canReadRows } from "../preflight/preflight.ts";
import { schemaFindings } from "../preflight/schema-findings.ts";
import { checkChildrenFirst, standBackFindings } from "./children-first.ts";
import { filterReads } from "./filter.ts";
import { type Expiry, expiryRequest, expiryRequests, findPolicy, isExpired } from "./policy.ts";
import type { Run } from "./types.ts";
import { unitFindings } from "./unit.ts";
import { orderedAccess } from "./windows.ts";

/** Checks a policy against the database. A wrong setting throws; whatever else stands in its way is a finding. */
export async function checkPolicy(engine: Engine, name: string): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const request of expiryRequests(engine.config, name)) {
    const schema = await engine.freshSchema(request);
    const expiry = request.resolve(schema);
    const { source, where, link, setting, time } = expiry;
    const fromCatalog = await outwaitLocks(() => schemaFindings(engine.db, schema));
    findings.push(...fromCatalog);
    await engine.db.readAtLength(async (tx) => {
      await (link ? validateLink(tx, link, setting) : validateWhere(tx, source, where, `${setting}.where`));
      if (!canReadRows(fromCatalog)) return;
      const read = await tx.rehearse(() => filterReads(tx, expiry));
      if (read instanceof Error) return void findings.push(unreadable(expiry, read));
      if (!link && findPolicy(engine.config, name).childrenFirst) {
        checkChildrenFirst(schema, expiry, read);
        findings.push(...(await standBackFindings(tx, schema, expiry)));
      }
      findings.push(...(await unitFindings(tx, source, time)), ...(await orderFindings(tx, expiry)));
    });
  }
  return findings;
}

function unreadable({ setting }: Expiry, error: Error): Finding {
  const problem = `${setting} cannot tell which rows have expired: ${messageOf(error)}.`;
  const remedy = "GRANT SELECT on that table to this role, and give it BYPASSRLS if the table has row security.";
  return { code: "missing_grant", severity: "error", problem, remedy };
}

async function orderFindings(tx: Connection, expiry: Expiry): Promise<Finding[]> {
  const { source, time } = expiry;
  const statements: string[] = [];
  for (const physical of source.physicalTables) {
    if (!(await orderedAccess(tx, expiry, physical))) statements.push(createIndexStatement(physical, [time.column]));
  }
  if (statements.length === 0) return [];
  const problem = `${source.table.label}.${time.column.name} has no usable index, so each run scans the whole table.`;
  return [{ code: "missing_index", severity: "warning", problem, remedy: statements.join(" ") }];
}

/** How long the oldest expired row has been past the cutoff: undefined if there is none, null if the search timed out. */
export async function oldestOverdue(
  engine: Engine,
  policy: string,
  cutoff: string,
): Promise<number | null | undefined> {
  const request = expiryRequest(engine.config, policy);
  const expiry = request.resolve(await engine.currentSchema(request));
  const oldest = expiry.time.epochOf(raw(`min(${expiry.time.column.sqlName})`));
  const query = sql`
    SELECT extract(epoch FROM ${cutoff}::timestamptz) - ${oldest} FROM ${from(expiry.source)}
    WHERE ${isExpired(expiry, cutoff)} HAVING ${oldest} IS NOT NULL`;
  try {
    const seconds = await engine.db.readAtLength((tx) => tx.value(query));
    return seconds === undefined ? undefined : Math.ceil(Number(seconds));
  } catch (error) {
    if (isTimeout(error)) return null;
    throw error;
  }
}

export function refuseOnErrors(run: Pick<Run, "policy">, findings: readonly Finding[]): void {
  if (errorsAmong(findings).length > 0) throw refusal(`run policy ${run.policy}`, findings);
}
