import pg from "pg";
import { entriesOf, labelOf } from "../catalog/entries.ts";
import type { Graph } from "../catalog/graph.ts";
import type { Schema } from "../catalog/load.ts";
import { loadRules } from "../catalog/load-rules.ts";
import { findTables, splitName } from "../catalog/names.ts";
import { inSchema, matchingSchemas, type Pattern, patternOf } from "../catalog/patterns.ts";
import { unknownTriggers } from "../catalog/settings.ts";
import { withPartitionedParents } from "../catalog/tables.ts";
import type { ForeignKey } from "../catalog/types.ts";
import type { Engine } from "../drain/engine.ts";
import { DrainError, type Finding, usageError } from "../errors.ts";
import { finding } from "../findings/catalogue.ts";
import { undecidedFindings } from "../plan/undecided.ts";
import { tableFindings } from "../preflight/schema-findings.ts";
import { checkPolicy } from "../retention/check.ts";
import { configuredSql, type Expiries, resolveExpiries } from "../retention/policy.ts";
import { enterSchema, failingAlone, policySchemas } from "../retention/schemas.ts";
import { requireKeys } from "../rows/parent.ts";
import { Needs } from "./grants.ts";
import { readLayouts } from "./layouts.ts";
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
  /** Those of the first tables only: thousands would not fit in memory. */
  readonly graphs: readonly Graph[];
  /** The patterns in `parents` and the policies. */
  readonly patterns: readonly Pattern[];
  readonly needs: Needs;
}

const MOST_GRAPHS = 200;

/** Runs `check` for some names at a time. Gives the outcomes in order, so that no result depends on which was quicker. */
async function* sideBySide<Result>(
  names: readonly string[],
  atOnce: number,
  check: (name: string) => Promise<Result>,
): AsyncGenerator<[string, Promise<Result>]> {
  for (let i = 0; i < names.length; i += atOnce) {
    const outcomes = new Map(names.slice(i, i + atOnce).map((name) => [name, check(name)]));
    await Promise.allSettled(outcomes.values());
    yield* outcomes;
  }
}

/**
 * `isStrict` makes an error of each reference that has no rule, also below a policy's table.
 * Unless it `checksEverySchema`, one tenant that fits is enough: the work in any other checks that itself.
 */
export async function diagnose(engine: Engine, isStrict = false, checksEverySchema = false): Promise<Diagnosis> {
  const { config, db } = engine;
  const mistakes: DrainError[] = [];
  const findings: Finding[] = [];
  const graphs: Graph[] = [];
  const needs = new Needs();
  const orphanLinks: ForeignKey[] = [];
  const invalidPolicies = new Map<string, DrainError>();
  const parents: string[] = [];
  const atOnce = checksEverySchema && db.pool ? Math.max(1, config.readAhead) : 1;
  const check = (work: () => Promise<void>, policy?: string): Promise<void> =>
    work().catch((error) => {
      if (!(error instanceof DrainError && error.kind === "usage")) throw error;
      if (policy === undefined) mistakes.push(error);
      else invalidPolicies.set(policy, error);
    });
  /** If no schema fits, it is the setting that is wrong. */
  const checkEach = async <Result>(
    setting: string,
    schemas: string[],
    examine: (schema: string) => Promise<Result>,
    note: (result: Result) => Promise<void> | void,
  ): Promise<void> => {
    const failed: Finding[] = [];
    for await (const [schema, outcome] of sideBySide(schemas, atOnce, examine)) {
      const found = await failingAlone(setting, schema, () => outcome.then(note));
      failed.push(...found);
      if (found.length === 0 && !checksEverySchema) break;
    }
    if (failed[0] && failed.length === schemas.length) throw usageError("invalid_config", failed[0].problem);
    findings.push(...failed);
  };
  const keep = (graph: Graph, where: string | undefined): void => {
    if (graphs.length < MOST_GRAPHS) graphs.push(graph);
    needs.addGraph(graph, where);
  };

  // The search is slow, so of the schemas that are alike only the first is searched.
  const layouts = isStrict ? undefined : await db.readAtLength(readLayouts);
  const searched = new Set<string>();
  const undecided = async (schema: Schema): Promise<Finding[]> => {
    const [home = "", table] = splitName(schema.graph.root.table.sqlName);
    const layout = `${layouts?.get(home)} ${schema.graph.foreignKeys.length} ${table}`;
    if (layouts && searched.has(layout)) return [];
    searched.add(layout);
    const found = await db.readAtLength((tx) => undecidedFindings(tx, schema, { otherLinks: orphanLinks, isStrict }));
    return found.map((each) => (isStrict && each.code === "unlinked_column" ? { ...each, severity: "error" } : each));
  };
  const toSearch: Schema[] = [];

  // `run` uses the rules without any parents.
  await check(async () => {
    findings.push(...unknownTriggers((await loadRules(db, entriesOf(config), false)).allowedTriggers));
    for (const { pattern, ...entry } of entriesOf(config))
      if (pattern && (await db.readAtLength((tx) => matchingSchemas(tx, pattern, entry.setting, 1))).length === 0)
        findings.push(finding("unmatched_pattern", { setting: labelOf(entry), pattern: entry.from.join() }));
  });
  for (const [policy, { table: pattern, vacuum }] of Object.entries(config.retention)) {
    const examine = async (own: Engine): Promise<[Finding[], Expiries]> => [
      await checkPolicy(own, policy),
      await resolveExpiries(own, policy),
    ];
    const note = ([found, expiries]: [Finding[], Expiries]): void => {
      findings.push(...found);
      for (const { schema, expiry } of expiries) {
        keep(schema.graph, configuredSql(expiry));
        if (expiry.link) orphanLinks.push(expiry.link);
        if (expiry.link) needs.add(expiry.link.parent.table, "SELECT");
        if (isStrict) toSearch.push(schema);
        if (vacuum) for (const table of withPartitionedParents(schema.graph.doomed)) needs.add(table, "MAINTAIN");
      }
    };
    await check(async () => {
      const schemas = await policySchemas(engine, policy);
      if (!schemas) return note(await examine(engine));
      if (schemas.length === 0)
        findings.push(finding("unmatched_pattern", { setting: `retention.${policy}`, pattern }));
      await checkEach(`retention.${policy}`, schemas, (each) => enterSchema(engine, policy, each).then(examine), note);
    }, policy);
  }
  const examineParent = async (table: string): Promise<[Finding[], Schema]> => {
    const schema = await engine.freshSchema({ table: [table, "parents"] });
    requireKeys(schema.graph.root.table);
    return [[...delayFindings(schema), ...(await tableFindings(db, schema))], schema];
  };
  const noteParent = async ([found, schema]: [Finding[], Schema]): Promise<void> => {
    keep(schema.graph, schema.parentSettings?.where);
    findings.push(...found, ...(await undecided(schema)));
  };
  const entries = entriesOf(config).filter(({ setting }) => setting === "parents");
  for (const alike of Map.groupBy(entries, (entry) => entry.repeated?.schemas ?? entry).values()) {
    const [names, pattern] = [alike.flatMap(({ from }) => from), alike[0]?.pattern];
    await check(async () => {
      if (!pattern) {
        const wanted = names.map((name) => ({ name, setting: "parents" }));
        const found = await db.readAtLength((tx) => findTables(tx, wanted));
        parents.push(...found.map(({ sqlName }) => sqlName));
        for await (const [, outcome] of sideBySide(
          checksEverySchema ? names : names.slice(0, 1),
          atOnce,
          examineParent,
        ))
          await check(() => outcome.then(noteParent));
        return;
      }
      parents.push([pattern.schema, pattern.table].map(pg.escapeIdentifier).join("."));
      const schemas = await db.readAtLength((tx) => matchingSchemas(tx, pattern, "parents"));
      await checkEach(
        `parents.${names}`,
        schemas,
        (schema) => examineParent(inSchema(names.join(), schema)),
        noteParent,
      );
    });
  }
  for (const schema of toSearch) findings.push(...(await undecided(schema)));
  findings.push(...(await engine.throttle.findings()));
  const tables = [...Object.keys(config.parents), ...Object.values(config.retention).map(({ table }) => table)];
  return {
    mistakes,
    invalidPolicies,
    parents,
    findings: [...new Map(findings.map((finding) => [finding.problem, finding])).values()],
    graphs,
    patterns: tables.flatMap((table) => patternOf(table) ?? []),
    needs,
  };
}

/** Throws all of the configuration's mistakes at once, those in policies too. */
export function requireSound({ mistakes, invalidPolicies, findings }: Diagnosis): void {
  const all = [...invalidPolicies.values(), ...mistakes];
  const messages = new Set(all.map(({ message }) => message));
  if (all[0]) throw new DrainError("usage", all[0].code, [...messages].join(" "), findings);
}
