import pg from "pg";
import { entriesOf, labelOf } from "../catalog/entries.ts";
import type { Graph } from "../catalog/graph.ts";
import type { Schema } from "../catalog/load.ts";
import { loadRules } from "../catalog/load-rules.ts";
import { findTables, splitName } from "../catalog/names.ts";
import { inSchema, matchingSchemas } from "../catalog/patterns.ts";
import { unknownTriggers } from "../catalog/settings.ts";
import { withPartitionedParents } from "../catalog/tables.ts";
import type { ForeignKey } from "../catalog/types.ts";
import type { Engine } from "../drain/engine.ts";
import { DrainError, type Finding, usageError } from "../errors.ts";
import { finding } from "../findings/catalogue.ts";
import { undecidedFindings } from "../plan/undecided.ts";
import { tableFindings } from "../preflight/schema-findings.ts";
import { checkPolicy } from "../retention/check.ts";
import { configuredSql, type Expiry, resolveExpiries } from "../retention/policy.ts";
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
  readonly needs: Needs;
}

const MOST_GRAPHS = 200;

/** A parent's table, or a policy's tables, in one schema. */
interface Examined {
  readonly findings: readonly Finding[];
  readonly tables: readonly { schema: Schema; expiry?: Expiry }[];
  readonly isVacuumed?: boolean;
}
type Examine = (name: string) => Promise<Examined>;

async function examineParent(engine: Engine, table: string): Promise<Examined> {
  const schema = await engine.freshSchema({ table: [table, "parents"] });
  requireKeys(schema.graph.root.table);
  return { findings: [...delayFindings(schema), ...(await tableFindings(engine.db, schema))], tables: [{ schema }] };
}

async function examinePolicy(engine: Engine, name: string): Promise<Examined> {
  const isVacuumed = !!engine.config.retention[name]?.vacuum;
  return { findings: await checkPolicy(engine, name), tables: await resolveExpiries(engine, name), isVacuumed };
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

  // The search is slow, so of the schemas that are alike only the first is searched.
  const layouts = isStrict ? undefined : await db.readAtLength(readLayouts);
  const searched = new Set<string>();
  const search = async (schema: Schema): Promise<void> => {
    const [home = "", table] = splitName(schema.graph.root.table.sqlName);
    const layout = `${layouts?.get(home)} ${schema.graph.foreignKeys.length} ${table}`;
    if (layouts && searched.has(layout)) return;
    searched.add(layout);
    for (const each of await db.readAtLength((tx) =>
      undecidedFindings(tx, schema, { otherLinks: orphanLinks, isStrict }),
    ))
      findings.push(isStrict && each.code === "unlinked_column" ? { ...each, severity: "error" } : each);
  };
  const toSearch: Schema[] = [];

  const note = async (examined: Examined): Promise<void> => {
    findings.push(...examined.findings);
    for (const { schema, expiry } of examined.tables) {
      const { graph, parentSettings } = schema;
      if (graphs.length < MOST_GRAPHS) graphs.push(graph);
      needs.addGraph(graph, expiry ? configuredSql(expiry) : parentSettings?.where);
      if (examined.isVacuumed) for (const table of withPartitionedParents(graph.doomed)) needs.add(table, "MAINTAIN");
      if (expiry?.link) orphanLinks.push(expiry.link);
      if (expiry?.link) needs.add(expiry.link.parent.table, "SELECT");
      if (!expiry) await search(schema);
      else if (isStrict) toSearch.push(schema);
    }
  };
  /** Examines some at a time, and gives the outcomes in order, so that no result depends on which was quicker. */
  async function* inOrder(names: readonly string[], examine: Examine): AsyncGenerator<[string, Promise<Examined>]> {
    for (let i = 0; i < names.length; i += atOnce) {
      const outcomes = new Map(names.slice(i, i + atOnce).map((name) => [name, examine(name)]));
      await Promise.allSettled(outcomes.values());
      yield* outcomes;
    }
  }
  /** If no schema fits, it is the setting that is wrong. */
  const checkEach = async (setting: string, schemas: string[], examine: Examine): Promise<void> => {
    const failed: Finding[] = [];
    for await (const [schema, outcome] of inOrder(schemas, examine)) {
      const found = await failingAlone(setting, schema, () => outcome.then(note));
      failed.push(...found);
      if (found.length === 0 && !checksEverySchema) break;
    }
    if (failed[0] && failed.length === schemas.length) throw usageError("invalid_config", failed[0].problem);
    findings.push(...failed);
  };

  // `run` uses the rules without any parents.
  await check(async () => {
    findings.push(...unknownTriggers((await loadRules(db, entriesOf(config), false)).allowedTriggers));
    for (const { pattern, ...entry } of entriesOf(config))
      if (pattern && (await db.readAtLength((tx) => matchingSchemas(tx, pattern, entry.setting, 1))).length === 0)
        findings.push(finding("unmatched_pattern", { setting: labelOf(entry), pattern: entry.from.join() }));
  });
  for (const [policy, { table: pattern }] of Object.entries(config.retention)) {
    await check(async () => {
      const [setting, schemas] = [`retention.${policy}`, await policySchemas(engine, policy)];
      if (!schemas) return note(await examinePolicy(engine, policy));
      if (schemas.length === 0) findings.push(finding("unmatched_pattern", { setting, pattern }));
      await checkEach(setting, schemas, async (each) => examinePolicy(await enterSchema(engine, policy, each), policy));
    }, policy);
  }
  const entries = entriesOf(config).filter(({ setting }) => setting === "parents");
  for (const alike of Map.groupBy(entries, (entry) => entry.repeated?.schemas ?? entry).values()) {
    const [names, pattern] = [alike.flatMap(({ from }) => from), alike[0]?.pattern];
    await check(async () => {
      if (pattern) {
        parents.push([pattern.schema, pattern.table].map(pg.escapeIdentifier).join("."));
        const schemas = await db.readAtLength((tx) => matchingSchemas(tx, pattern, "parents"));
        return checkEach(`parents.${names}`, schemas, (each) => examineParent(engine, inSchema(names.join(), each)));
      }
      const wanted = names.map((name) => ({ name, setting: "parents" }));
      parents.push(...(await db.readAtLength((tx) => findTables(tx, wanted))).map(({ sqlName }) => sqlName));
      const outcomes = inOrder(checksEverySchema ? names : names.slice(0, 1), (name) => examineParent(engine, name));
      for await (const [, outcome] of outcomes) await check(() => outcome.then(note));
    });
  }
  for (const schema of toSearch) await search(schema);
  findings.push(...(await engine.throttle.findings()));
  const distinct = new Map(findings.map((each) => [each.problem, each]));
  return { mistakes, invalidPolicies, parents, findings: [...distinct.values()], graphs, needs };
}

/** Throws all of the configuration's mistakes at once, those in policies too. */
export function requireSound({ mistakes, invalidPolicies, findings }: Diagnosis): void {
  const all = [...invalidPolicies.values(), ...mistakes];
  const messages = new Set(all.map(({ message }) => message));
  if (all[0]) throw new DrainError("usage", all[0].code, [...messages].join(" "), findings);
}
