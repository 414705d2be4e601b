import * as fc from "fast-check";
import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { total } from "../../src/drain/counts.ts";
import { Engine } from "../../src/drain/engine.ts";
import type { DrainError } from "../../src/errors.ts";
import { runPolicy } from "../../src/retention/run.ts";
import { afterTest } from "../support/overlap.ts";
import { configFor, deletedByTable, detachByHand, goneRows, openArena } from "./arena.ts";
import { detachedIn, expectDetachedForTheRest, expectWholeOrGone, orderFree } from "./many-roots.ts";
import { ENDLESS_MS, outcomesOf, referee, settingsShape } from "./referee.ts";
import { buildWorld, detachingWorldShape, guardedWorldShape, hasRing, type Row, worldShape } from "./world.ts";

interface Way {
  readonly policy: object;
  /** What the plain DELETE asks of `t0`, besides the filter. */
  readonly sql: string;
  /** Gives `t0` a column `time`. */
  readonly column?: [type: string, value: string];
  expires?(row: Row, all: Row[]): boolean;
}

const FILTER = "id % 4 <> 0";
const AGE = "7 days";
const IS_OLD = "at < now() - interval '7 days'";
const EPOCH = "extract(epoch FROM least(at, '2100-01-01'))";
const BY_AGE: Way = { policy: { column: "at", olderThan: AGE }, sql: IS_OLD };
const timeOf = (row: Row) => (row.isOld ? row.id % 5 : 5);
const stored = (type: string, value: string, columnUnit?: string): Way => ({
  policy: { column: "time", olderThan: AGE, columnUnit },
  sql: IS_OLD,
  column: [type, value],
});
const keepNewest = (rows: number, olderThan?: string): Way => ({
  policy: { column: "at", keepNewest: { rows, per: ["tenant"] }, olderThan },
  sql: `${olderThan ? IS_OLD : "true"} AND ${rows} <= (
    SELECT count(*) FROM twin.t0 newer WHERE ${FILTER} AND newer.tenant = t0.tenant AND newer.at > t0.at)`,
  expires: (row, all) =>
    (row.isOld || !olderThan) &&
    all.filter((other) => other.id % 4 !== 0 && other.tenant === row.tenant && timeOf(other) > timeOf(row)).length >=
      rows,
});

const WAYS: Record<string, Way[]> = {
  keepNewest: [keepNewest(1), keepNewest(2), keepNewest(5), keepNewest(3, AGE)],
  expiresAt: ["at", "timezone('UTC', timezone('UTC', at))", "at + (SELECT tenant * interval '1 day')"].map(
    (expiresAt) => ({
      policy: { expiresAt },
      sql: `${expiresAt} < now()`,
    }),
  ),
  "any age": [{ policy: { olderThan: "any", where: `${FILTER} AND at < '2002-01-01'` }, sql: "at < '2002-01-01'" }],
  "UUIDv7 and small units": [
    stored("uuid", `(lpad(to_hex((${EPOCH} * 1000)::bigint), 12, '0') || '70008' || left(md5(id::text), 15))::uuid`),
    stored("bigint", `${EPOCH} * 1e6`, "microseconds"),
    stored("bigint", `${EPOCH} * 1e9`, "nanoseconds"),
  ],
};

test("retention leaves what the plain SQL leaves, but for rows that it reports and keeps whole", {
  timeout: 0,
}, async () => {
  const outcomes = await runOutcomes(worldShape, 60);
  expect(outcomes).toEqual(expect.arrayContaining(["same as the plain SQL", "skipped rows, and the plain SQL fails"]));
});

test("so it does with triggers that allow only a cascade, or it refuses with nothing changed", {
  timeout: 0,
}, async () => {
  expect(await runOutcomes(guardedWorldShape, 25)).toContain("same as the plain SQL");
});

test.for(Object.keys(WAYS))("so it does with %s", { timeout: 0 }, async (name) => {
  expect(await runOutcomes(worldShape, 12, WAYS[name])).toContain("same as the plain SQL");
});

test("so it does with detach, against an UPDATE and then the DELETE", { timeout: 0 }, async () => {
  const outcomes = await runOutcomes(detachingWorldShape, 25, [BY_AGE, ...WAYS["any age"]]);
  expect(outcomes).toEqual(
    expect.arrayContaining(["same as the plain SQL, rows detached", "skipped rows, rows detached"]),
  );
});

async function runOutcomes(worlds: typeof worldShape, runs: number, ways = [BY_AGE]) {
  const arena = await openArena();
  const client = await arena.database.connect();
  afterTest(() => client.end());
  const cases = fc.tuple(
    worlds.map(orderFree),
    settingsShape,
    fc.boolean(),
    fc.array(fc.nat({ max: 10 }), { maxLength: 2 }),
    fc.constantFrom(...ways),
  );

  return outcomesOf(cases, runs, async ([shape, settings, isIndexed, crashAt, way]) => {
    const [all] = buildWorld(shape, () => false).rows;
    const world = buildWorld(shape, (row) => (way.expires?.(row, all) ?? row.isOld) && row.id % 4 !== 0);
    await arena.build(world);
    const old = { table: "ours.t0", where: FILTER, vacuum: false, ...way.policy };
    for (const schema of way.column ? ["ours", "twin"] : [])
      await arena.pool.query(
        `ALTER TABLE ${schema}.t0 ADD time ${way.column[0]}; ALTER TABLE ${schema}.t0 ALTER time TYPE ${way.column[0]} USING ${way.column[1]}`,
      );
    const indexed = `${"keepNewest" in old ? "tenant, " : ""}${way.column ? "time" : "at"}`;
    if (isIndexed) await arena.pool.query(`CREATE INDEX ON ours.t0 (${indexed}); ANALYZE ours.t0`);
    const before = await arena.contents(world, "ours");
    const objection = await arena.onTwin(`${detachByHand(world)} DELETE FROM twin.t0 WHERE ${way.sql} AND ${FILTER}`);

    // On one client the ranges of several connections take turns, so that the referee sees one commit at a time.
    const source = settings.connections > 1 ? client : arena.pool;
    const engine = new Engine(
      source,
      parseConfig({ ...settings, ...configFor(world), retention: { old: { ...old, takeUnexpired: true } } }),
    );
    const { observer, seen } = referee(arena, world, before, crashAt);
    const options = { observer, signal: AbortSignal.timeout(ENDLESS_MS) };
    // A run that is refused before its first phase throws.
    const run = () => runPolicy(engine, "old", options).catch((error: DrainError) => ({ result: undefined, error }));
    let { result, error } = await run();
    while (error?.code === "unexpected_error" && crashAt.shift() !== undefined) ({ result, error } = await run());
    const after = await arena.contents(world, "ours");
    await arena.expectSound(world, goneRows(before, after));

    if (error?.kind === "refused" && error.code !== "all_protected" && error.message.includes("only_by_cascade")) {
      expect(after, error.message).toEqual(before);
      return "refused for a guard";
    }
    if (!result) throw error;
    expect(options.signal.aborted, "The run does not end.").toBe(false);
    expect(error?.code ?? "all_protected", error?.message).toBe("all_protected");

    const left = expectWholeOrGone(world, after);
    // A row has not expired any more if a cascade has taken the newer rows that pushed it out.
    const others = all.filter(({ id }) => after.has(`t0 ${id}`));
    const skipped = left.filter((row) => way.expires?.(row, others) ?? true).length;
    expect(total(result.skippedByKey)).toBe(skipped);
    expect(result.partial).toBe(false);
    expect(seen.counts.deletedByTable).toEqual(deletedByTable(before, after));
    // Under keepNewest a row's guard needs the newer rows, so those that lie below it wait for its own batch.
    const isNewerBelow = (root: Row) =>
      [...world.doomedBy([root]).keys()].some(
        (row) => row.table === 0 && row.tenant === root.tenant && timeOf(row) > timeOf(root),
      );
    const mayWait = hasRing(world) || ("keepNewest" in way.policy && world.roots.some(isNewerBelow));
    const bounded = seen.commits.filter(({ isLast }) => !(isLast && mayWait));
    expect(Math.max(...bounded.map(({ rows }) => rows))).toBeLessThanOrEqual(settings.batchSize);

    const detached = skipped > 0 && (await expectDetachedForTheRest(arena, world, left, after));
    if (detached) return `skipped rows${detached}`;
    if (skipped > 0)
      return objection ? "skipped rows, and the plain SQL fails" : "skipped rows although the plain SQL succeeds";
    if (left.length > 0) return "kept rows in the place of newer ones";
    if (objection) return "deleted all although the plain SQL fails";
    expect(after).toEqual(await arena.contents(world, "twin"));
    return `same as the plain SQL${detachedIn(world)}`;
  });
}
