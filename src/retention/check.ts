import { otherRowsRead } from "../catalog/reads.ts";
import { validateLink, validateWhere } from "../catalog/validate.ts";
import { messageOf, sqlState } from "../db/errors.ts";
import { outwaitLocks } from "../db/locks.ts";
import type { Engine } from "../drain/engine.ts";
import { errorsAmong, type Finding, refusal } from "../errors.ts";
import { finding } from "../findings/catalogue.ts";
import { canReadRows } from "../preflight/schema-findings.ts";
import { unarchivedFindings } from "../preflight/unarchived.ts";
import { checkChildrenFirst } from "./children-first.ts";
import { validateExpiresAt } from "./expires-at.ts";
import { indexFindings } from "./index-advice.ts";
import { validateNewest } from "./newest.ts";
import { partitionFindings, suggestDropping } from "./partitions/find.ts";
import { expiryRequests, findPolicy, isExpired, resolveExpiries, roughCutoff } from "./policy.ts";
import { misdirectedFindings } from "./reference-target.ts";
import { setFindings } from "./set-check.ts";
import { canShift } from "./shifting.ts";
import type { Run } from "./types.ts";
import { unitFindings } from "./unit.ts";

const SAMPLE_ROWS = 1_000;

/** All that `policyFindings` gives, advice that no run needs to repeat, and on a sample what a run checks of `set`. */
export async function checkPolicy(engine: Engine, name: string): Promise<Finding[]> {
  const findings = await policyFindings(engine, name);
  const [own] = await resolveExpiries(engine, name);
  const policy = findPolicy(engine.config, name);
  if (!policy.set) return [...findings, ...(await engine.db.readAtLength((tx) => suggestDropping(tx, own, policy)))];
  if (errorsAmong(findings).length > 0) return findings;
  return [...findings, ...(await setFindings(engine.db, own.expiry, roughCutoff(policy), SAMPLE_ROWS))];
}

/** Checks a policy against the database. A wrong setting throws; whatever else stands in its way is a finding. */
export async function policyFindings(engine: Engine, name: string): Promise<Finding[]> {
  const policy = findPolicy(engine.config, name);
  const findings: Finding[] = [];
  for (const request of expiryRequests(engine.config, name)) {
    const schema = await engine.freshSchema(request);
    const expiry = request.resolve(schema);
    const { source, where, link, setting } = expiry;
    const fromCatalog = await outwaitLocks(() => engine.findings(schema));
    findings.push(...fromCatalog, ...(policy.archive ? await unarchivedFindings(engine.db, schema.graph) : []));
    await engine.db.readAtLength(async (tx) => {
      await (link ? validateLink(tx, link, setting) : validateWhere(tx, source, where, `${setting}.where`));
      await validateExpiresAt(tx, expiry);
      await validateNewest(tx, source, expiry.newest, setting);
      if (!canReadRows(fromCatalog)) return;
      if (link) findings.push(...(await misdirectedFindings(tx, schema, link, setting)));
      const read = await tx.rehearse(
        () => otherRowsRead(tx, source, isExpired(expiry, new Date().toISOString())),
        (error) => sqlState(error) === "42501",
      );
      if (read instanceof Error)
        return void findings.push(finding("missing_grant", { setting, cause: messageOf(read) }));
      if (!link && policy.childrenFirst) {
        checkChildrenFirst(schema, expiry, read);
        // A row that is not on the run's list must keep its children, so with a list they go together with their parents.
        if (await canShift(tx, expiry, [{ schema, expiry }])) findings.push(finding("children_not_first", { setting }));
      }
      const order = expiry.time ?? expiry.newest?.order;
      if (order) findings.push(...(await unitFindings(tx, source, order)));
      findings.push(...(await indexFindings(tx, expiry)));
      if (!link) findings.push(...(await partitionFindings(tx, { schema, expiry }, policy)));
    });
  }
  return findings;
}

export function refuseOnErrors(run: Pick<Run, "policy">, findings: readonly Finding[]): void {
  if (errorsAmong(findings).length > 0) throw refusal(`run policy ${run.policy}`, findings);
}
