import pg from "pg";
import type { Schema } from "../catalog/load.ts";
import { holds } from "../catalog/protect.ts";
import { Sql, sql } from "../db/sql.ts";
import type { Engine } from "../drain/engine.ts";
import { hasNewerRows } from "./newest.ts";
import { type Expiry, expiryRequest, findPolicy, isCandidate, isExpired, type Resolved } from "./policy.ts";
import type { Run } from "./types.ts";

/**
 * The schema for one of a run's sweeps. Where a cascade leads into the policy's own table, the rows there that have not
 * expired are held, so that a row above them waits. It is counted under that cascade's foreign key.
 */
export async function sparingUnexpired(engine: Engine, run: Run, { schema, expiry }: Resolved): Promise<Schema> {
  if (findPolicy(engine.config, run.policy).takeUnexpired) return schema;
  const request = expiryRequest(engine.config, run.policy);
  const own = expiry.link ? request.resolve(await engine.schema(request)) : expiry;
  // Each graph has table objects of its own.
  const oids = new Set(own.source.physicalTables.map(({ oid }) => oid));
  const isSweptToo = own !== expiry && expiry.source.table.oid === own.source.table.oid;
  const goes = sql`${hasExpired(own, run.cutoff)} OR ${isSweptToo ? isExpired(expiry, run.cutoff) : sql`false`}`;

  const { graph } = schema;
  const spared = [...graph.doomed].flatMap((physical) => {
    const wayIn = oids.has(physical.oid) && graph.foreignKeysFrom(physical).find(({ role }) => role === "cascade");
    const source = { ...own.source, physicalTables: [physical] };
    return wayIn ? holds(source, `(${inlined(goes)}) IS NOT TRUE`, wayIn.label) : [];
  });
  return spared.length > 0 ? { ...schema, graph: graph.sparing(spared) } : schema;
}

/** For one row at a time. */
function hasExpired(expiry: Expiry, cutoff: string): Sql {
  const candidate = isCandidate(expiry, cutoff);
  return expiry.newest ? sql`${candidate} AND ${hasNewerRows(expiry, expiry.newest)}` : candidate;
}

/** A reference's `where` is text. The values here are the cutoff and the policy's settings, never a row's. */
function inlined(value: unknown): string {
  if (!(value instanceof Sql)) return pg.escapeLiteral(String(value));
  return value.texts.reduce((text, next, i) => text + inlined(value.values[i - 1]) + next);
}
