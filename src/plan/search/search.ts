import { uniqueKeys } from "../../catalog/indexes.ts";
import type { Schema } from "../../catalog/load.ts";
import { isText, topOf } from "../../catalog/tables.ts";
import type { Column, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import {
  type Candidate,
  type KeyedColumn,
  type Relation,
  readCandidates,
  readKeyedColumns,
  readRelations,
} from "./inventory.ts";
import { type Certainty, ID_ENDING, idColumn, type Meaning, Names, plain, stemOf } from "./names.ts";
import { readTypes, TYPE_ENDINGS, type TypeColumn, typeColumnOf } from "./polymorphic.ts";

/** A column that has no foreign key. Its `certainty` is the most that its place allows. */
export interface LooseColumn {
  readonly relation: Relation;
  readonly column: Candidate;
  readonly beside: readonly Candidate[];
  readonly certainty: Certainty;
  /** Where it is half of a polymorphic pair: the values of the other half, if they could be read. */
  readonly type?: TypeColumn & { readonly values: readonly string[] | undefined };
}

/** What such a column seems to refer to. Of a polymorphic one's `values`, it has those that mean the target. */
export interface Lookalike extends LooseColumn {
  readonly target: Table;
  readonly pairs: readonly { readonly child: Candidate; readonly parent: Column }[];
  /** Every column of the target's key has its partner. */
  readonly isWhole: boolean;
}

export interface Search {
  readonly names: Names;
  readonly keyed: readonly KeyedColumn[];
  readonly lookalikes: Lookalike[];
  readonly polymorphic: LooseColumn[];
  /** The ORM that keeps this database's delete rules in its models. */
  readonly orm?: "django" | "rails";
}

const CERTAINTIES: readonly Certainty[] = ["likely", "possible", "remote"];
const weakest = (...all: Certainty[]): Certainty => CERTAINTIES.findLast((each) => all.includes(each)) ?? "likely";

/** The references that no foreign key declares, to the parent's table and to those `below` it. */
export async function searchReferences(
  tx: Connection,
  schema: Schema,
  below = schema.graph.doomed,
  isProof = false,
): Promise<Search> {
  const tops = [...new Set([schema.graph.root.table, ...below].map(topOf))];
  const relations = new Map((await readRelations(tx, tops, isProof)).map((relation) => [relation.oid, relation]));
  const targets = tops.filter(({ oid }) => relations.has(oid));
  const keyed = await readKeyedColumns(tx, schema.allForeignKeys, [...relations.keys()]);
  const names = new Names(relations, keyed, targets);
  const keyColumns = targets.flatMap(uniqueKeys).flatMap((key) => key.map(({ name }) => plain(name)));
  const endings = [...names.all.map(({ name }) => name), ...keyColumns].filter((name) => !name.endsWith("id"));
  const candidates = await readCandidates(tx, [...relations.keys()], ["id", "ids", "pk", ...TYPE_ENDINGS, ...endings]);

  const table = (wanted: string): Relation | undefined => [...relations.values()].find(({ name }) => name === wanted);
  const contentTypes = table("django_content_type");
  const orm = contentTypes || table("django_migrations") ? "django" : table("ar_internal_metadata") && "rails";
  const declared = keyed.filter(({ isLink }) => !isLink);
  const search: Search = { names, keyed, lookalikes: [], polymorphic: [], orm };
  const keys = Map.groupBy(declared, ({ oid, name }) => `${oid}.${name}`);
  const targetsByOid = new Map(targets.map((target) => [target.oid, target]));
  const byTable = Map.groupBy(candidates, ({ oid }) => oid);
  // Another tenant's schema has its own table of the parent's name, and none of this drain's.
  const homes = targets.map(({ oid }) => relations.get(oid));
  const twins = [...relations.values()].filter(({ name }) => name === homes[0]?.name);
  const tenants = new Set(twins.map((twin) => twin.schema)).difference(new Set(homes.map((home) => home?.schema)));
  for (const relation of relations.values()) {
    const beside = byTable.get(relation.oid) ?? [];
    for (const column of beside) {
      const own = keys.get(`${relation.oid}.${column.name}`) ?? [];
      if (column.isOwnKey || own.some(({ isEverywhere, isCarried }) => isEverywhere && !isCarried)) continue;
      // A statement on a table covers those that inherit from it, but its foreign key does not.
      const above = relation.inherits.filter((oid) => byTable.get(oid)?.some(({ name }) => name === column.name));
      if (above.some((oid) => !keys.has(`${oid}.${column.name}`))) continue;
      const isCopy = relation.kind === "m" || column.typeCategory === "A" || own.some(({ isCarried }) => isCarried);
      const isDoubtful = relation.kind === "f" || own.length + above.length > 0;
      const certainty = isCopy ? "remote" : isDoubtful ? "possible" : "likely";
      const pair = typeColumnOf(column, beside, contentTypes);
      if (pair && tenants.has(relation.schema)) continue;
      const type = pair && { ...pair, values: await readTypes(tx, relation, pair) };
      addColumn(search, { relation, column, beside, certainty, type }, targetsByOid);
    }
  }
  return search;
}

function addColumn({ names, lookalikes, polymorphic }: Search, loose: LooseColumn, targets: Map<string, Table>): void {
  const { relation, column, type } = loose;
  const add = (found: LooseColumn, meanings: readonly Meaning[]): void => {
    for (const [target, own] of Map.groupBy(meanings, (meaning) => targets.get(meaning.relation.oid)))
      if (target) lookalikes.push(...lookalikeOf(found, target, own));
  };
  const name = column.typeCategory === "A" ? column.name.replace(/s$/, "") : column.name;
  const itself: Meaning = { name, relation, column: "id", certainty: "possible" };
  const byName = plain(name) === "parentid" ? [itself] : names.ofColumn(name, relation.schema);
  const byType = (type?.values ?? []).map((value) => ({ value, meanings: names.ofType(value, relation.schema) }));
  // Beside `user_id`, `user_type` only says what kind of user it is, unless one of its values is `User`.
  const named = byName.find((each) => each.certainty === "likely" && plain(each.relation.name).includes(stemOf(name)));
  const isKind = named && !byType.some(({ meanings }) => meanings.some((each) => each.relation === named.relation));
  if (!type) add(loose, byName);
  else if (isKind) add({ ...loose, type: undefined, certainty: weakest(loose.certainty, "possible") }, byName);
  else {
    polymorphic.push(loose);
    for (const { value, meanings } of byType) add({ ...loose, type: { ...type, values: [value] } }, meanings);
  }
}

/** Whole numbers of any size compare, and so do all kinds of text. */
function hasTypeOf(child: Candidate, parent: Column): boolean {
  const areNumbers = [child, parent].every(({ type }) => /^(smallint|integer|bigint|numeric)$/.test(type));
  return child.type === parent.type || areNumbers || (isText(child) && isText(parent));
}

/** By the key that the column could hold, if any: one of its own type, or else one that it could spell as text. */
export function lookalikeOf(
  loose: LooseColumn,
  target: Table,
  meanings: readonly Pick<Meaning, "column" | "certainty">[],
): Lookalike[] {
  const { relation, column: child, beside } = loose;
  const keys = uniqueKeys(target);
  const wanted = [plain(child.name), ...meanings.map(({ column }) => column)];
  const named = wanted.flatMap((name) => keys.filter((key) => plain(idColumn(key).name) === name));
  const ids = keys.filter((key, i) => wanted.includes("id") && (i === 0 || ID_ENDING.test(plain(idColumn(key).name))));
  const options = [...named, ...ids];
  const fitting = options.find((key) => hasTypeOf(child, idColumn(key))) ?? (isText(child) ? options[0] : undefined);
  const key = fitting ?? options.find((each) => isText(idColumn(each)) || child.typeCategory === "A");
  if (!key || (relation.oid === target.oid && idColumn(key).name === child.name)) return [];

  const pairs = key.flatMap((parent) => {
    if (parent === idColumn(key)) return [{ child, parent }];
    // `source_board_id` goes with `source_tenant`, or else with `tenant`.
    const names = [child.name.replace(/[^_]+_id$/, "") + parent.name, parent.name].map(plain);
    const [partner] = names.flatMap((name) => beside.filter((other) => other !== child && plain(other.name) === name));
    return partner && hasTypeOf(partner, parent) ? [{ child: partner, parent }] : [];
  });
  const isWhole = pairs.length === key.length;
  const best = CERTAINTIES.find((each) => meanings.some(({ certainty }) => certainty === each)) ?? "remote";
  const certainty = weakest(loose.certainty, best, !fitting ? "remote" : isWhole ? "likely" : "possible");
  return [{ ...loose, target, pairs, isWhole, certainty }];
}
