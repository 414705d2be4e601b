import {
  inSchema,
  matchingSchemas,
  type Pattern,
  patternOf,
  requireNoBareTable,
  schemaSearch,
} from "../catalog/patterns.ts";
import { toDrainError } from "../db/errors.ts";
import { catalog } from "../db/sql.ts";
import type { Engine } from "../drain/engine.ts";
import { DrainError, type Finding, usageError } from "../errors.ts";
import { finding } from "../findings/catalogue.ts";
import { findPolicy } from "./policy.ts";
import type { Run } from "./types.ts";

// A policy whose table has a pattern is an ordinary policy in each schema, and its run takes them in turn.

/** The errors that say nothing about one schema. */
const OF_WHOLE_RUN = [
  "cancelled",
  "commits_lost",
  "database_unreachable",
  "interrupted",
  "over_budget",
  "paused",
  "policy_changed",
];
/** A run's record keeps this many causes. */
const MOST_CAUSES = 20;

/** The schemas that the policy covers now, in order; undefined if its table has no pattern. */
export async function policySchemas({ config, db }: Engine, name: string): Promise<string[] | undefined> {
  const { table, orphans } = findPolicy(config, name);
  const pattern = patternOf(table);
  if (!pattern) return undefined;
  const stray = orphans
    .flatMap(({ from, to }) => [from, to].flat())
    .find((each) => patternOf(each, 3)?.schema !== pattern.schema);
  if (stray) {
    const problem = `${stray} is not in the schema of the policy's rows.`;
    throw usageError("invalid_config", `retention.${name}.orphans: ${problem} Begin it with ${pattern.schema}.`);
  }
  return db.readAtLength((tx) => matchingSchemas(tx, pattern, `retention.${name}`));
}

/** The next of those schemas. To list them all at each step of a run would take the square of their number. */
export async function schemaAfter({ config, db }: Engine, { policy, schema = "" }: Run): Promise<string | undefined> {
  const pattern = patternOf(findPolicy(config, policy).table) as Pattern;
  const { schemas, isMatch, hasTable } = schemaSearch(pattern);
  const next = await db.valueAtLength(catalog`
    SELECT nspname ${schemas} AND nspname > ${schema}::name AND ${isMatch} AND ${hasTable} ORDER BY 1 LIMIT 1`);
  return next ?? undefined;
}

/** The engine in which the policy names the tables of this schema. */
export function engineIn(engine: Engine, { policy: name, schema }: Pick<Run, "policy" | "schema">): Engine {
  if (schema === undefined) return engine;
  const policy = findPolicy(engine.config, name);
  const bind = (names: string | string[]): string[] => [names].flat().map((each) => inSchema(each, schema));
  const orphans = policy.orphans.map((entry) => ({ ...entry, from: bind(entry.from), to: bind(entry.to) }));
  return engine.withPolicy(name, { ...policy, table: inSchema(policy.table, schema), orphans });
}

/** The same for the start of the work in a schema, where the policy's SQL must not mean another's tables. */
export async function enterSchema(engine: Engine, name: string, schema: string): Promise<Engine> {
  const policy = findPolicy(engine.config, name);
  await engine.db.read(async (tx) => {
    for (const entry of [policy, ...policy.orphans]) await requireNoBareTable(tx, entry, schema, `retention.${name}`);
  });
  return engineIn(engine, { policy: name, schema });
}

export function isFaultOfSchema({ code }: DrainError): boolean {
  return !OF_WHOLE_RUN.includes(code);
}

/** Throws what is not the fault of one schema. */
export function faultOfSchema(cause: unknown): DrainError {
  const error = toDrainError(cause);
  if (!isFaultOfSchema(error)) throw cause;
  return error;
}

/** Does `work` in one schema, and gives a finding that names the schema if that fails. */
export function failingAlone(setting: string, schema: string, work: () => Promise<unknown>): Promise<Finding[]> {
  return work().then(
    () => [],
    (cause) => [finding("schema_failed", { setting, schema, cause: faultOfSchema(cause).message })],
  );
}

/** For a check before a run, which needs only one schema that fits. undefined if there is no schema yet. */
export async function inAnySchema<Result>(
  engine: Engine,
  name: string,
  check: (own: Engine) => Promise<Result>,
): Promise<Result | undefined> {
  const schemas = await policySchemas(engine, name);
  if (!schemas) return check(engine);
  const errors: DrainError[] = [];
  for (const schema of schemas) {
    try {
      return await check(await enterSchema(engine, name, schema));
    } catch (error) {
      errors.push(faultOfSchema(error));
    }
  }
  if (errors.length > 0) throw errors[0];
  return undefined;
}

/** The run with its current schema given up. */
export function withFailure(run: Run, { message }: DrainError): Run {
  const failed = run.failed ?? [];
  const cause = failed.length < MOST_CAUSES ? message : undefined;
  return { ...run, failed: [...failed, { schema: run.schema as string, cause }] };
}

export function failureOfSchemas({ policy, failed = [] }: Run): DrainError | undefined {
  if (failed.length === 0) return undefined;
  const findings = failed.flatMap(({ schema, cause }) =>
    cause ? finding("schema_failed", { setting: `retention.${policy}`, schema, cause }) : [],
  );
  const problem = `Policy ${policy} failed in ${failed.map(({ schema }) => schema).join(", ")}, and is done in any other schema.`;
  return new DrainError("failed", "schema_failed", `${problem} In ${failed[0]?.schema}: ${failed[0]?.cause}`, findings);
}

/** null is unknown. */
export function mostOverdue(one: number | null = 0, other: number | null = 0): number | null {
  return one === null || other === null ? null : Math.max(one, other);
}
