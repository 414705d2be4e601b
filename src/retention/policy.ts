import { namedColumn } from "../catalog/columns.ts";
import { cheapestForm } from "../catalog/conditions.ts";
import type { Schema, SchemaRequest } from "../catalog/load.ts";
import { splitMember } from "../catalog/names.ts";
import { wouldChange } from "../catalog/set.ts";
import { resolveLink } from "../catalog/settings.ts";
import { overlaps } from "../catalog/tables.ts";
import type { Assignment, ForeignKey, Source } from "../catalog/types.ts";
import { digest } from "../config/digest.ts";
import type { Config, Policy } from "../config/schema.ts";
import type { Connection } from "../db/connection.ts";
import { condition, join, raw, type Sql, sql } from "../db/sql.ts";
import type { Engine } from "../drain/engine.ts";
import type { KeyList } from "../drain/lists/key-list.ts";
import { suggestion, usageError } from "../errors.ts";
import { isStillSurplus, isSurplus, type Newest } from "./newest.ts";
import { hasNoParent, isReference, requireReadable } from "./reference.ts";
import { orderColumn, type TimeColumn, timeColumn, timeExpression } from "./time-column.ts";

export function findPolicy({ retention }: Config, name: string): Policy {
  const policy = Object.hasOwn(retention, name) ? retention[name] : undefined;
  if (policy) return policy;
  const known = Object.keys(retention);
  const hint =
    suggestion(name, known) || (known.length > 0 ? ` There are: ${known.join(", ")}.` : " Add it under retention.");
  throw usageError("unknown_policy", `The configuration has no retention policy ${name}.${hint}`);
}

/** Leaves out what has no bearing on which rows go. */
export function definitionOf({
  schedule: _schedule,
  timezone: _timezone,
  vacuum: _vacuum,
  ...selection
}: Policy): string {
  return digest({
    ...selection,
    dropPartitions: selection.dropPartitions || undefined,
    takeUnexpired: selection.takeUnexpired || undefined,
  });
}

/** The rows of one table that a policy removes: its expired rows, or the orphans of one entry of its list. */
export interface Expiry {
  readonly setting: string;
  readonly source: Source;
  /** What must lie before the cutoff, unless the policy has no age. */
  readonly time?: TimeColumn;
  readonly newest?: Newest;
  /** The text that `time` was made from, if it is an expression. */
  readonly expiresAt?: string;
  readonly where: string | undefined;
  /** For orphans: the reference that must lead nowhere. */
  readonly link?: ForeignKey;
  readonly isArchived?: boolean;
  /** Its rows are updated, and stay. */
  readonly set?: readonly Assignment[];
}

/** How to load the schema for an expiry, and to find the expiry in it. */
export interface ExpiryRequest extends SchemaRequest {
  resolve(schema: Schema): Expiry;
}

/** The policy's own table, or with `orphan` that entry of its list. */
export function expiryRequest(config: Config, name: string, orphan?: number): ExpiryRequest {
  const policy = findPolicy(config, name);
  const entry = orphan === undefined ? undefined : policy.orphans[orphan];
  const setting = entry ? `retention.${name}.orphans[${orphan}]` : `retention.${name}`;
  const tablesOf = (columns: string | string[]): [string, string][] =>
    [columns].flat().map((column) => [splitMember(column, setting).table, setting]);
  const others = entry ? [...tablesOf(entry.from), ...tablesOf(entry.to)] : [];
  return {
    table: others[0] ?? [policy.table, setting],
    others,
    policy: { set: policy.set },
    resolve: ({ graph, tableOf, allForeignKeys }) => ({
      setting,
      source: graph.root,
      ...(entry ? { time: timeColumn(graph.root, entry, setting) } : wayToExpire(graph.root, policy, setting)),
      where: (entry ?? policy).where,
      set: graph.root.table.tombstone,
      isArchived: policy.archive !== undefined,
      link:
        entry && requireReadable(requireUnkept(resolveLink(entry, setting, tableOf), allForeignKeys, setting), setting),
    }),
  };
}

/** `protect` and `detach` say that a reference's rows outlive their parent, and `orphans` says the opposite. */
function requireUnkept(link: ForeignKey, foreignKeys: readonly ForeignKey[], setting: string): ForeignKey {
  const keeper = foreignKeys.find(
    ({ origin, action, child, parent, pairs }) =>
      (origin === "protect" || action === "detach") &&
      overlaps(child, link.child) &&
      overlaps(parent, link.parent) &&
      link.pairs.every((own) => pairs.some((pair) => pair.child.name === own.child.name)),
  );
  if (!keeper) return link;
  const rule = keeper.origin === "protect" ? "protect" : "detach";
  const problem = `${link.label} is in ${rule}, which keeps the rows that this entry would delete.`;
  throw usageError("invalid_config", `${setting}: ${problem} Remove the entry, or take the key out of ${rule}.`);
}

function wayToExpire(source: Source, policy: Policy, setting: string): Pick<Expiry, "time" | "newest" | "expiresAt"> {
  const { column, olderThan, keepNewest, expiresAt } = policy;
  if (expiresAt !== undefined) return { time: timeExpression(source, expiresAt), expiresAt };
  if (column === undefined) return {};
  const time = olderThan === undefined ? undefined : timeColumn(source, { ...policy, column }, setting);
  if (!keepNewest) return { time };
  const per = new Set(keepNewest.per.map((name) => namedColumn(source.table, name, `${setting}.keepNewest.per`)));
  const order = time ?? orderColumn(source, { ...policy, column }, setting);
  return { time, newest: { rows: keepNewest.rows, per: [...per], order } };
}

/** All the SQL that the policy gives, as one condition to be examined and not run. */
export function configuredSql({ where, expiresAt }: Expiry): string | undefined {
  if (expiresAt === undefined) return where;
  return `(${expiresAt}\n) IS NULL${where === undefined ? "" : ` AND (${where}\n)`}`;
}

export function expiryRequests(config: Config, name: string): ExpiryRequest[] {
  const orphans = findPolicy(config, name).orphans.map((_, i) => expiryRequest(config, name, i));
  return [expiryRequest(config, name), ...orphans];
}

export interface Resolved {
  readonly schema: Schema;
  readonly expiry: Expiry;
}

/** The policy's own table, and then each entry of its `orphans`. */
export type Expiries = readonly [Resolved, ...Resolved[]];

/** As the catalog has them now. */
export async function resolveExpiries(engine: Engine, name: string): Promise<Expiries> {
  const all: Resolved[] = [];
  for (const request of expiryRequests(engine.config, name)) {
    const schema = await engine.schema(request);
    all.push({ schema, expiry: request.resolve(schema) });
  }
  return all as [Resolved, ...Resolved[]];
}

/** By this machine's clock, which is near enough for a sample or an estimate. A run asks the server. */
export function roughCutoff({ olderThan }: Policy): string {
  return new Date(Date.now() - (typeof olderThan === "number" ? olderThan : 0)).toISOString();
}

/** Old enough, within the filter, and not yet as `set` would leave it. For orphans, the reference could be a key. `keepNewest` has no say yet. */
export function isCandidate({ time, newest, where, link, set }: Expiry, cutoff: string): Sql {
  const own = [time?.isBefore(cutoff) ?? newest?.order.isSet, condition(where)];
  // An expression can fail on the rows that the filter leaves out.
  const terms = [...(time?.column ? own : own.toReversed()), link && isReference(link)];
  const candidate = join(
    terms.filter((term) => term !== undefined),
    " AND ",
  );
  return set ? sql`${candidate} AND CASE WHEN ${candidate} THEN ${raw(wouldChange(set))} END` : candidate;
}

/** With `keepNewest` it reads the whole table, and a batch uses `isStillExpired`. */
export function isExpired(expiry: Expiry, cutoff: string): Sql {
  const { link, newest } = expiry;
  const candidate = isCandidate(expiry, cutoff);
  if (newest) return sql`${candidate} AND ${isSurplus(expiry, newest)}`;
  return link ? sql`${candidate} AND ${hasNoParent(link)}` : candidate;
}

/** The same for a batch's rows, which with `keepNewest` are those of one list. */
export async function isStillExpired(tx: Connection, expiry: Expiry, cutoff: string, list?: KeyList): Promise<Sql> {
  const { source, where, newest, link } = expiry;
  const isTooOld = newest && (await isStillSurplus(tx, expiry, newest, list as KeyList));
  // Left to itself, the planner has each batch read all the parents, or all of the filter's subquery.
  const cheapest = (text: string): Promise<string> => cheapestForm(tx, source, text);
  const isOrphan = link && condition(await cheapest(hasNoParent(link).toQuery().text));
  const candidate = isCandidate({ ...expiry, where: where && (await cheapest(where)) }, cutoff);
  return sql`${candidate} AND ${isTooOld ?? isOrphan ?? raw("true")}`;
}
