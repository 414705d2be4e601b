import type { Graph } from "../catalog/graph.ts";
import type { Schema } from "../catalog/load.ts";
import { resolveRules } from "../catalog/rules.ts";
import { namedTables, unknownTriggers } from "../catalog/settings.ts";
import type { ForeignKey, Source, Table } from "../catalog/types.ts";
import type { Engine } from "../drain/engine.ts";
import { DrainError, type Finding } from "../errors.ts";
import { tableFindings } from "../plan/drain.ts";
import { undecidedFindings } from "../plan/undecided.ts";
import { checkPolicy } from "../retention/check.ts";
import { configuredSql, resolveExpiries } from "../retention/policy.ts";
import { canGrantVacuum } from "../retention/vacuum.ts";
import { requireKeys } from "../rows/parent.ts";
import type { Filter } from "./filter-reads.ts";
import { delayFindings } from "./reusable-keys.ts";

/** What a whole configuration comes to on one database. */
export interface Diagnosis {
  /** Wrong settings outside the policies. A worker does not start with any. */
  readonly mistakes: readonly DrainError[];
  /** Policies with a wrong setting, by name. Each stops only itself. */
  readonly invalidPolicies: ReadonlyMap<string, DrainError>;
  /** The tables that `parents` lists, as SQL. */
  readonly parents: readonly string[];
  readonly findings: readonly Finding[];
  readonly graphs: readonly Graph[];
  /** The references of the policies' orphans. */
  readonly orphanLinks: readonly ForeignKey[];
  /** Every `where`: of a parent, a link, a policy or an entry of its orphans. A policy's includes its `expiresAt`. */
  readonly filters: readonly Filter[];
  /** The tables that policies vacuum. Empty before PostgreSQL 17, where no grant allows that. */
  readonly maintained: readonly Table[];
}

/** `isStrict` makes an error of each reference that has no rule, also below a policy's table. */
export async function diagnose(engine: Engine, isStrict = false): Promise<Diagnosis> {
  const { config, db } = engine;
  const mistakes: DrainError[] = [];
  const findings: Finding[] = [];
  const graphs: Graph[] = [];
  const orphanLinks: ForeignKey[] = [];
  const filters: { source: Source; where?: string }[] = [];
  const vacuumed: Table[] = [];
  const invalidPolicies = new Map<string, DrainError>();
  const parents: string[] = [];
  const check = (work: () => Promise<void>, policy?: string): Promise<void> =>
    work().catch((error) => {
      if (!(error instanceof DrainError && error.kind === "usage")) throw error;
      if (policy === undefined) mistakes.push(error);
      else invalidPolicies.set(policy, error);
    });

  const undecided = async (schema: Schema): Promise<Finding[]> => {
    const found = await db.readAtLength((tx) => undecidedFindings(tx, schema, { otherLinks: orphanLinks, isStrict }));
    return found.map((each) => (isStrict && each.code === "unlinked_column" ? { ...each, severity: "error" } : each));
  };
  const policySchemas: Schema[] = [];

  // Loading any table's schema resolves every name in follow, links and hooks, which `run` uses without any parents.
  await check(async () => {
    const [table] = namedTables((await db.readAtLength((tx) => resolveRules(tx, config))).config);
    if (table) findings.push(...unknownTriggers(config, (await engine.freshSchema({ table })).tableOf));
  });
  for (const [policy, { vacuum }] of Object.entries(config.retention)) {
    await check(async () => {
      findings.push(...(await checkPolicy(engine, policy)));
      for (const { schema, expiry } of await resolveExpiries(engine, policy)) {
        filters.push({ source: expiry.source, where: configuredSql(expiry) });
        graphs.push(schema.graph);
        if (expiry.link) orphanLinks.push(expiry.link);
        if (isStrict) policySchemas.push(schema);
        if (vacuum)
          vacuumed.push(...[...schema.graph.doomed].flatMap((physical) => [physical, ...physical.partitionOf]));
      }
    }, policy);
  }
  for (const table of Object.keys(config.parents)) {
    await check(async () => {
      const schema = await engine.freshSchema({ table: [table, "parents"] });
      requireKeys(schema.graph.root.table);
      parents.push(schema.graph.root.table.sqlName);
      findings.push(...delayFindings(schema));
      filters.push({ source: schema.graph.root, where: schema.parentSettings?.where });
      graphs.push(schema.graph);
      findings.push(...(await tableFindings(db, schema)), ...(await undecided(schema)));
    });
  }
  for (const schema of policySchemas) findings.push(...(await undecided(schema)));
  filters.push(...graphs.flatMap(filtersOf));
  findings.push(...(await engine.throttle.findings()));
  return {
    mistakes,
    invalidPolicies,
    parents,
    findings: [...new Map(findings.map((finding) => [finding.problem, finding])).values()],
    graphs,
    orphanLinks,
    filters: filters.filter((filter): filter is Filter => filter.where !== undefined),
    maintained: (await db.read(canGrantVacuum)) ? vacuumed : [],
  };
}

/** The conditions of links and holds, and each value of a `set` as a condition. */
function filtersOf({ root, foreignKeys }: Graph): { source: Source; where?: string }[] {
  const sets = [{ child: root, set: root.table.tombstone }, ...foreignKeys].flatMap(({ child, set = [] }) =>
    set
      .filter(({ value }) => !/^default$/i.test(value))
      .map(({ value }) => ({ source: child, where: `(${value}\n) IS NULL` })),
  );
  return [...foreignKeys.map(({ child, where }) => ({ source: child, where })), ...sets];
}

/** Throws all of the configuration's mistakes at once, those in policies too. */
export function requireSound({ mistakes, invalidPolicies, findings }: Diagnosis): void {
  const all = [...invalidPolicies.values(), ...mistakes];
  const messages = new Set(all.map(({ message }) => message));
  if (all[0]) throw new DrainError("usage", all[0].code, [...messages].join(" "), findings);
}
