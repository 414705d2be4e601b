// A made-up graph of foreign keys with the statistics of the one below GitLab's projects: 372 tables and 605 keys, of
// which 52 are SET NULL, 5 block and 7 point at their own table. Table 0 is the root.

type Action = "CASCADE" | "SET NULL" | "RESTRICT" | "NO ACTION";

export interface ForeignKey {
  readonly child: number;
  readonly parent: number;
  readonly action: Action;
}

const times = <Item>(count: number, item: Item): Item[] => Array(count).fill(item);

/** How many keys point at tables 1, 2, 3 and so on. None points at the tables after these. */
const INCOMING = [
  [51, 31, 21, 17, 15, 12, 10, 9],
  ...[times(4, 7), times(2, 6), [5], times(9, 4), times(6, 3), times(20, 2), times(41, 1)],
].flat();
const ROOT_KEYS = { CASCADE: 246, "SET NULL": 10, RESTRICT: 1, "NO ACTION": 2 };
const OTHER_KEYS = { "SET NULL": 42, RESTRICT: 2 };
/** Tables by the shortest cascade from the root, and those that none reaches. */
const AT_DEPTH = { one: 244, two: 103, three: 13, none: 11 };
/** Referenced tables whose longest cascade from the root has 2, 3 and 4 keys. Leaves below them make it 5. */
const NESTED = [36, 6, 3];
/** These two cascade into each other. */
const CYCLE = [1, 5] as const;

/** Park and Miller's generator, so that every run gets the same graph. */
function seeded(seed: number): (below: number) => number {
  let state = seed;
  return (below) => {
    state = (state * 48271) % 2147483647;
    return state % below;
  };
}

/** Every key's parent and action, with its child still to be chosen. */
function openKeys(): Omit<ForeignKey, "child">[] {
  const toRoot = Object.entries(ROOT_KEYS).flatMap(([action, count]) =>
    times(count, { parent: 0, action: action as Action }),
  );
  const parents = INCOMING.flatMap((count, i) => times(count, i + 1));
  const cascades = parents.length - OTHER_KEYS.RESTRICT;
  const setNullsBefore = (i: number): number => Math.floor((i * OTHER_KEYS["SET NULL"]) / cascades);
  const actionOf = (i: number): Action => {
    if (i >= cascades) return "RESTRICT";
    return setNullsBefore(i + 1) > setNullsBefore(i) ? "SET NULL" : "CASCADE";
  };
  return [...toRoot, ...parents.map((parent, i) => ({ parent, action: actionOf(i) }))];
}

export function largeGraph(): ForeignKey[] {
  const random = seeded(1);
  const open = openKeys();
  const keys: ForeignKey[] = [];
  const pick = <Item>(items: readonly Item[]): Item => items[random(items.length)] as Item;
  const draw = (count: number, from: number[]): number[] =>
    Array.from({ length: count }, () => from.splice(random(from.length), 1)).flat();
  const openTo = (parents: readonly number[], action: Action = "CASCADE"): typeof open =>
    open.filter((key) => key.action === action && parents.includes(key.parent));
  const add = (child: number, parents: readonly number[], action?: Action): void => {
    const key = pick(openTo(parents, action));
    open.splice(open.indexOf(key), 1);
    keys.push({ child, ...key });
  };
  const takesCascade = (table: number): boolean => openTo([table]).length > 0;
  const referenced = INCOMING.map((_, i) => i + 1);
  let lastTable = referenced.length;
  const newLeaves = (count: number): number[] => Array.from({ length: count }, () => ++lastTable);

  add(CYCLE[1], [CYCLE[0]]);
  add(CYCLE[0], [CYCLE[1]]);
  for (const table of [1, 1, 5, 5, 8]) add(table, [table], "SET NULL");
  for (const table of [9, 10]) add(table, [table]);
  // Busy tables point at small ones, as issues do at a milestone, and at a second project, as a merge request does.
  for (const table of [1, 1, 2, 2, 4]) add(table, referenced.slice(10), "SET NULL");
  add(2, [0], "SET NULL");

  // Chains of referenced tables give the graph its depth.
  const small = referenced.slice(10).filter(takesCascade);
  const tiers = NESTED.map((count) => draw(count, small));
  const top = referenced.filter((table) => table !== CYCLE[1] && !tiers.flat().includes(table));
  for (const [i, tier] of tiers.entries()) for (const table of tier) add(table, tiers[i - 1] ?? top);

  // Most tables also have a key straight to the root, as those of a sharded application do.
  const indirect = [CYCLE[1], ...draw(AT_DEPTH.three - 1, tiers[0]?.filter(takesCascade) ?? [])];
  const direct = referenced.filter((table) => !indirect.includes(table));
  const directLeaves = newLeaves(AT_DEPTH.one - direct.length);
  for (const table of [...direct, ...directLeaves]) add(table, [0]);
  const secondLeaves = newLeaves(AT_DEPTH.two - indirect.length);
  for (const table of secondLeaves) add(table, direct);
  for (const [i, table] of newLeaves(AT_DEPTH.three).entries()) add(table, indirect.slice(i, i + 1));
  for (const table of newLeaves(AT_DEPTH.none)) add(table, [0, ...referenced], "SET NULL");

  const childFor = ({ parent, action }: (typeof open)[number]): number => {
    if (action === "SET NULL") return pick([...referenced, ...directLeaves].filter((table) => table !== parent));
    return pick(parent === 0 ? directLeaves : [...directLeaves, ...secondLeaves]);
  };
  return [...keys, ...open.map((key) => ({ child: childFor(key), ...key }))];
}
