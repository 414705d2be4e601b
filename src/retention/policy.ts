import type { Schema } from "../catalog/load.ts";
import { splitMember } from "../catalog/names.ts";
import { resolveLink } from "../catalog/settings.ts";
import type { ForeignKey, Source } from "../catalog/types.ts";
import { digest } from "../config/digest.ts";
import type { Config, Policy } from "../config/schema.ts";
import { condition, join, type Sql, sql } from "../db/sql.ts";
import type { Engine, SchemaRequest } from "../drain/engine.ts";
import { suggestion, usageError } from "../errors.ts";
import { hasNoParent, isReference, requireReadable } from "./reference.ts";
import { type TimeColumn, timeColumn } from "./time-column.ts";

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
  return digest(selection);
}

/** The rows of one table that a policy removes: its expired rows, or the orphans of one entry of its list. */
export interface Expiry {
  readonly setting: string;
  readonly source: Source;
  readonly time: TimeColumn;
  readonly where: string | undefined;
  /** For orphans: the reference that must lead nowhere. */
  readonly link?: ForeignKey;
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
    resolve: ({ graph, tableOf }) => ({
      setting,
      source: graph.root,
      time: timeColumn(graph.root, entry ?? policy, setting),
      where: (entry ?? policy).where,
      link: entry && requireReadable(resolveLink(entry, setting, tableOf), setting),
    }),
  };
}

export function expiryRequests(config: Config, name: string): ExpiryRequest[] {
  const orphans = findPolicy(config, name).orphans.map((_, i) => expiryRequest(config, name, i));
  return [expiryRequest(config, name), ...orphans];
}

export interface Resolved {
  readonly schema: Schema;
  readonly expiry: Expiry;
}

/** The policy's own table and then each entry of its `orphans`, as the catalog has them now. */
export async function resolveExpiries(engine: Engine, name: string): Promise<[Resolved, ...Resolved[]]> {
  const all: Resolved[] = [];
  for (const request of expiryRequests(engine.config, name)) {
    const schema = await engine.currentSchema(request);
    all.push({ schema, expiry: request.resolve(schema) });
  }
  return all as [Resolved, ...Resolved[]];
}

/** Old enough, and within the filter. For orphans, the reference could be a key. */
export function isCandidate({ time, where, link }: Expiry, cutoff: string): Sql {
  return join([time.isBefore(cutoff), condition(where), ...(link ? [isReference(link)] : [])], " AND ");
}

export function isExpired(expiry: Expiry, cutoff: string): Sql {
  const candidate = isCandidate(expiry, cutoff);
  return expiry.link ? sql`${candidate} AND ${hasNoParent(expiry.link)}` : candidate;
}
