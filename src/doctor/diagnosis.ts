import pg from "pg";
import { entriesOf, labelOf } from "../catalog/entries.ts";
import type { Graph } from "../catalog/graph.ts";
import type { Schema } from "../catalog/load.ts";
import { loadRules } from "../catalog/load-rules.ts";
import { findTables, splitName } from "../catalog/names.ts";
import { inSchema, matchingSchemas, type Pattern, patternOf } from "../catalog/patterns.ts";
import { isDefault } from "../catalog/set.ts";
import { unknownTriggers } from "../catalog/settings.ts";
import { withPartitionedParents } from "../catalog/tables.ts";
import type { ForeignKey, Source, Table } from "../catalog/types.ts";
import type { Engine } from "../drain/engine.ts";
import { DrainError, type Finding, usageError } from "../errors.ts";
import { finding } from "../findings/catalogue.ts";
import { undecidedFindings } from "../plan/undecided.ts";
import { neededPrivileges, type Privilege } from "../preflight/grants.ts";
import { firesTriggers } from "../preflight/rehearse-delete.ts";
import { tableFindings } from "../preflight/schema-findings.ts";
import { checkPolicy } from "../retention/check.ts";
import { configuredSql, resolveExpiries } from "../retention/policy.ts";
import { enterSchema, failingAlone, policySchemas } from "../retention/schemas.ts";
import { canGrantVacuum } from "../retention/vacuum.ts";
import { requireKeys } from "../rows/parent.ts";
import type { Filter } from "./filter-reads.ts";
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
  /** What a worker's role needs on each table. */
  readonly privileges: readonly [Pick<Table, "sqlName" | "alias">, Privilege[]][];
  readonly needsTemp: boolean;
  /** Every `where`: of a parent, a link, a policy or an entry of its orphans. A policy's includes its `expiresAt`. */
  readonly filters: readonly Filter[];
}

const MOST_GRAPHS = 200;

/**
 * `isStrict` makes an error of each reference that has no rule, also below a policy's table.
 * Unless it `checksEverySchema`, one tenant that fits is enough: the work in any other checks that itself.
 */
export async function diagnose(engine: Engine, isStrict = false, checksEverySchema = false): Promise<Diagnosis> {
  const { config, db } = engine;
  const mistakes: DrainError[] = [];
  const findings: Finding[] = [];
  const graphs: Graph[] = [];
  const orphanLinks: ForeignKey[] = [];
  const filters: Filter[] = [];
  const privileges: Diagnosis["privileges"][number][] = [];
  const invalidPolicies = new Map<string, DrainError>();
  const parents: string[] = [];
  let needsTemp = false;
  const canMaintain = await db.read(canGrantVacuum);
  const check = (work: () => Promise<void>, policy?: string): Promise<void> =>
    work().catch((error) => {
      if (!(error instanceof DrainError && error.kind === "usage")) throw error;
      if (policy === undefined) mistakes.push(error);
      else invalidPolicies.set(policy, error);
    });
  /** If no schema fits, it is the setting that is wrong. */
  const checkEach = async (
    setting: string,
    schemas: string[],
    work: (schema: string) => Promise<void>,
  ): Promise<void> => {
    const failed: Finding[] = [];
    for (const schema of schemas) {
      const found = await failingAlone(setting, schema, () => work(schema));
      failed.push(...found);
      if (found.length === 0 && !checksEverySchema) break;
    }
    if (failed[0] && failed.length === schemas.length) throw usageError("invalid_config", failed[0].problem);
    findings.push(...failed);
  };
  const need = ({ sqlName, alias }: Table, ...needed: Privilege[]): void =>
    void privileges.push([{ sqlName, alias }, needed]);
  const keep = (graph: Graph, where: string | undefined): void => {
    if (graphs.length < MOST_GRAPHS) graphs.push(graph);
    for (const [table, needed] of neededPrivileges(graph)) need(table, ...needed);
    needsTemp ||= graph.foreignKeys.some(firesTriggers);
    const all = [{ source: graph.root, where }, ...filtersOf(graph)];
    filters.push(...all.filter((filter): filter is Filter => filter.where !== undefined));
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
    const checkIn = async (own: Engine): Promise<void> => {
      findings.push(...(await checkPolicy(own, policy)));
      for (const { schema, expiry } of await resolveExpiries(own, policy)) {
        keep(schema.graph, configuredSql(expiry));
        if (expiry.link) orphanLinks.push(expiry.link);
        if (expiry.link) need(expiry.link.parent.table, "SELECT");
        if (isStrict) toSearch.push(schema);
        // Before PostgreSQL 17 no grant allows a VACUUM.
        if (vacuum && canMaintain)
          for (const table of withPartitionedParents(schema.graph.doomed)) need(table, "MAINTAIN");
      }
    };
    await check(async () => {
      const schemas = await policySchemas(engine, policy);
      if (!schemas) return checkIn(engine);
      if (schemas.length === 0)
        findings.push(finding("unmatched_pattern", { setting: `retention.${policy}`, pattern }));
      await checkEach(`retention.${policy}`, schemas, async (schema) =>
        checkIn(await enterSchema(engine, policy, schema)),
      );
    }, policy);
  }
  const checkParent = async (table: string): Promise<void> => {
    const schema = await engine.freshSchema({ table: [table, "parents"] });
    requireKeys(schema.graph.root.table);
    keep(schema.graph, schema.parentSettings?.where);
    findings.push(...delayFindings(schema), ...(await tableFindings(db, schema)), ...(await undecided(schema)));
  };
  const entries = entriesOf(config).filter(({ setting }) => setting === "parents");
  for (const alike of Map.groupBy(entries, (entry) => entry.repeated?.schemas ?? entry).values()) {
    const [names, pattern] = [alike.flatMap(({ from }) => from), alike[0]?.pattern];
    await check(async () => {
      if (!pattern) {
        const found = await db.readAtLength((tx) =>
          findTables(
            tx,
            names.map((name) => ({ name, setting: "parents" })),
          ),
        );
        parents.push(...found.map(({ sqlName }) => sqlName));
        for (const name of checksEverySchema ? names : names.slice(0, 1)) await check(() => checkParent(name));
        return;
      }
      parents.push([pattern.schema, pattern.table].map(pg.escapeIdentifier).join("."));
      const schemas = await db.readAtLength((tx) => matchingSchemas(tx, pattern, "parents"));
      await checkEach(`parents.${names}`, schemas, (schema) => checkParent(inSchema(names.join(), schema)));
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
    privileges,
    needsTemp,
    filters,
  };
}

/** The conditions of links and holds, and each value of a `set` as a condition. */
function filtersOf({ root, foreignKeys }: Graph): { source: Source; where?: string }[] {
  const sets = [{ child: root, set: root.table.tombstone }, ...foreignKeys].flatMap(({ child, set = [] }) =>
    set
      .filter((assignment) => !isDefault(assignment))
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
