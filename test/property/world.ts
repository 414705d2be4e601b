import { hash } from "node:crypto";
import * as fc from "fast-check";

// A world is a random schema with its rows. Every table has an id, a tenant and a time; each key adds a column.

const weighted = <T>(...choices: [T, number][]) =>
  fc.oneof(...choices.map(([value, weight]) => ({ arbitrary: fc.constant(value), weight })));
const sometimes = (outOfTen: number) => weighted([false, 10 - outOfTen], [true, outOfTen]);
const index = fc.nat({ max: 59 });

const reporters = (["before row", "after row", "statement"] as const).flatMap((fires) =>
  [false, true].map((isAlways) => ({ fires, isAlways })),
);

const tableShape = fc.record({
  rows: fc.noBias(fc.integer({ min: 2, max: 30 })),
  storage: weighted(["plain", 15], ["partitioned", 3], ["keyless", 2], ["many partitions", 1], ["subpartitioned", 1]),
  /** CHECK that one reference at least is set, where the rows allow it. */
  needsReference: sometimes(1),
  /** It hangs below its table by SET NULL, so it and the tables below it may lose no rows at all. */
  stays: sometimes(1),
  /** An accepted trigger that only reports the rows that go. */
  reporter: weighted([undefined, 24], ...reporters.map((reporter): [typeof reporter, number] => [reporter, 1])),
});

/** An accepted trigger that lets every row, or every nth, go only in a cascade. */
const guardShape = fc.record({
  table: index,
  kind: fc.constantFrom("depth", "owner, before", "owner, after"),
  every: fc.constantFrom(1, 3, 7),
  isAlways: sometimes(3),
});

const keyShape = fc
  .record({
    child: index,
    parent: index,
    action: weighted(["CASCADE", 8], ["SET NULL", 4], ["NO ACTION", 4], ["RESTRICT", 2], ["SET DEFAULT", 1]),
    deferred: sometimes(2),
    indexed: sometimes(8),
    notNull: sometimes(2),
    /** The key includes the tenant column, which other keys may share. */
    withTenant: sometimes(2),
    configured: weighted(["no", 16], ["follow", 2], ["link", 1]),
    filled: weighted([1, 4], [0.6, 3], [0.15, 2]),
    aim: weighted(["anywhere", 2], ["few", 4], ["previous", 2]),
  })
  .map((key): typeof key & { detach?: string } => key);

export const worldShape = fc.record({
  tables: fc.array(tableShape, { minLength: 1, maxLength: 5, size: "max" }),
  /** The key by which each table but the first hangs below an earlier one. */
  spine: fc.array(keyShape, { minLength: 4, maxLength: 4 }),
  extraKeys: fc.array(keyShape, { maxLength: 5, size: "max" }),
  /** Random protectors would refuse nearly every drain, so most worlds drop those that are sure to. */
  lenience: weighted(["none", 2], ["doomed", 4], ["shallow", 4]),
  seed: fc.integer(),
  guards: fc.constant<ValueOf<typeof guardShape>[]>([]),
});

export const guardedWorldShape = fc
  .tuple(
    worldShape.filter(({ tables }) => tables.length > 1),
    fc.array(guardShape, { minLength: 1, maxLength: 2 }),
  )
  .map(([shape, guards]) => ({ ...shape, guards }));

/** Each key beyond the spine is detached, with its rows set to NULL or handed to row 2, or is left as it is. */
export const detachingWorldShape = fc
  .tuple(
    worldShape.filter(({ extraKeys }) => extraKeys.length > 0),
    fc.array(weighted(["to null", 3], ["to row 2", 2], [undefined, 1]), { minLength: 5, maxLength: 5 }),
  )
  .map(([shape, ways]) => ({
    ...shape,
    extraKeys: shape.extraKeys.map((key, i) => {
      const detach = key.configured === "follow" ? undefined : ways[i];
      return detach ? { ...key, detach, withTenant: false, notNull: key.notNull && detach !== "to null" } : key;
    }),
  }));

export type ValueOf<Shape> = Shape extends fc.Arbitrary<infer Value> ? Value : never;
export type WorldShape = ValueOf<typeof worldShape>;
export type World = ReturnType<typeof buildWorld>;
export type Row = { table: number; id: number; tenant: number; isOld: boolean; targets: Map<number, Row> };

function randomSource(seed: number) {
  let draws = 0;
  return () => hash("md5", `${seed} ${draws++}`, "buffer").readUInt32BE() / 2 ** 32;
}

export function buildWorld(shape: WorldShape, isRoot: (row: Row) => boolean) {
  const random = randomSource(shape.seed);
  const count = shape.tables.length;
  const spine = shape.spine.slice(0, count - 1).map((key, i) => ({
    ...key,
    child: i + 1,
    parent: key.parent % (i + 1),
    action: key.configured === "follow" ? "NO ACTION" : "CASCADE",
    ...(key.configured === "no" && shape.tables[i + 1].stays && { action: "SET NULL", withTenant: false }),
  }));
  const extra = shape.extraKeys.map((key) => ({ ...key, child: key.child % count, parent: key.parent % count }));
  const keys = [...extra.slice(0, 2), ...spine, ...extra.slice(2)].map((key, number) => ({
    ...key,
    number,
    cascades: !key.detach && (key.action === "CASCADE" || key.configured !== "no"),
  }));

  const rows = shape.tables.map((table, number) =>
    Array.from({ length: table.rows }, (_, i): Row => {
      const tenant = i === 0 || random() < 0.7 ? 1 : 2;
      return { table: number, id: i + 1, tenant, isOld: random() < 0.5, targets: new Map() };
    }),
  );
  for (const key of keys) {
    for (const row of rows[key.child]) {
      const choices = rows[key.parent].filter((target) => !key.withTenant || target.tenant === row.tenant);
      const position = { anywhere: random() * choices.length, few: random() ** 3 * 3, previous: row.id - 2 }[key.aim];
      const target = choices[Math.floor(position ?? 0)];
      if (target && random() < key.filled) row.targets.set(key.number, target);
    }
  }

  /** The rows that cascade from `roots`, each with its depth. */
  const doomedBy = (roots: Row[]) => {
    const depths = new Map(roots.map((row) => [row, 0]));
    for (const [parent, depth] of depths) {
      for (const key of keys.filter((each) => each.cascades && each.parent === parent.table)) {
        for (const row of rows[key.child]) {
          if (row.targets.get(key.number) === parent && !depths.has(row)) depths.set(row, depth + 1);
        }
      }
    }
    return depths;
  };

  const roots = rows[0].filter(isRoot);
  const depths = doomedBy(roots);
  for (const key of shape.lenience === "none"
    ? []
    : keys.filter((each) => !each.cascades && !each.detach && !each.action.startsWith("SET"))) {
    for (const row of rows[key.child]) {
      const targetDepth = depths.get(row.targets.get(key.number) as Row) ?? Number.POSITIVE_INFINITY;
      const latest = shape.lenience === "shallow" ? targetDepth : targetDepth + 1;
      if ((depths.get(row) ?? Number.POSITIVE_INFINITY) > latest) row.targets.delete(key.number);
    }
  }
  const tables = shape.tables.map((table, number) => ({
    ...table,
    guard: shape.guards.find((guard) => 1 + (guard.table % (count - 1)) === number),
  }));
  return { tables, keys, rows, roots, doomedBy };
}

/** Whether some doomed rows point at each other in a ring. Only such rows may have to wait for the parent. */
export function hasRing({ doomedBy, roots }: World) {
  const left = new Set(doomedBy(roots).keys());
  const pointsAtAnother = (row: Row) => [...row.targets.values()].some((target) => target !== row && left.has(target));
  for (let before = 0; before !== left.size; ) {
    before = left.size;
    for (const row of left) if (!pointsAtAnother(row)) left.delete(row);
  }
  return left.size > 0;
}

/** The server rechecks every key of a row that it updates twice, and can then fail on one that it has yet to act on. */
export function tripsOverItself({ doomedBy, roots, keys, rows }: World, objection: Error) {
  const doomed = doomedBy(roots);
  const updates = (row: Row) =>
    [...row.targets].filter(
      ([number, target]) =>
        !keys[number].cascades && (keys[number].detach || keys[number].action.startsWith("SET")) && doomed.has(target),
    );
  return objection.message.startsWith("insert or update") && rows.flat().some((row) => updates(row).length > 1);
}

/** Nothing in these worlds can stop a DELETE, whatever the writer does, so the work must always finish. */
export function unprotected(shape: WorldShape): WorldShape {
  const loosen = (key: WorldShape["spine"][number]) => {
    const isSet = key.configured === "no" && key.action !== "CASCADE";
    return { ...key, notNull: false, ...(isSet && { action: "SET NULL", withTenant: false }) };
  };
  return {
    ...shape,
    tables: shape.tables.map((table) => ({ ...table, needsReference: false })),
    spine: shape.spine.map(loosen),
    extraKeys: shape.extraKeys.map(loosen),
  };
}
