import { singularize } from "inflection";
import { uniqueKeys } from "../../catalog/indexes.ts";
import type { Column, Table } from "../../catalog/types.ts";
import type { KeyedColumn, Relation } from "./inventory.ts";

/** Only `likely` can be suggested, `possible` gets a warning, and `remote` is for `verify`, which must miss nothing. */
export type Certainty = "likely" | "possible" | "remote";

/** A column called `name` can refer to `column` of `relation`. Both names are plain. */
export interface Meaning {
  readonly name: string;
  readonly relation: Relation;
  readonly column: string;
  readonly certainty: Certainty;
}

export const ID_ENDING = /(uuid|guid|id|key)$/;
/** Many tables have a column of such a name, and those have nothing to do with each other. */
const COMMON_STEM =
  /^(.?|pk|name|code|slug|version|number|token|hash|path|type|date|day|ul|row|external|public|parent)$/;

/** Names are compared in lower case and without separators. */
export const plain = (name: string): string =>
  name.toLowerCase().replace(/^\w*$/.test(name) ? /_/g : /[^\p{L}\p{N}]/gu, "");
export const stemOf = (name: string): string => plain(name).replace(ID_ENDING, "");

/** The column by which others would refer to a key: the rest of a composite one says whose it is. */
export const idColumn = (key: readonly Column[]): Column =>
  key.find(({ name }) => plain(name) === "id") ?? (key.at(-1) as Column);

/** `createdByUserId` gives `createdbyuserid`, `byuserid`, `userid` and `id`. */
function endingsOf(name: string): string[] {
  const words = name.split(/[^\p{L}\p{N}]+|(?<=[\p{Ll}\p{N}])(?=\p{Lu})/u).filter(Boolean);
  return words.map((_, i) => plain(words.slice(i).join("")));
}

/** `issue_id` for `issues`, and `product_sku` for a key of `products`. */
function byTableName(relation: Relation, keys: readonly Column[][]): Meaning[] {
  const table = plain(relation.name);
  const columns = new Set(["id", "uuid", ...keys.map((key) => plain(idColumn(key).name))]);
  return [...new Set([table, table.replace(/s$/, ""), plain(singularize(relation.name))])].flatMap((stem) =>
    [...columns].map((column): Meaning => ({ name: stem + column, relation, column, certainty: "likely" })),
  );
}

/** Where a name means nothing else: `sku` for `products`, and `user_id`, `org_id` or `team` with no foreign key to teach them. */
function byResemblance(relation: Relation, keys: readonly Column[][], isParent: boolean): Meaning[] {
  const words = endingsOf(relation.name).map((ending) => singularize(ending));
  const isNamedAfter = (stem: string): boolean => words.some((word) => word === stem || word.startsWith(stem));
  const own = keys
    .map((key) => plain(idColumn(key).name))
    .filter((name, i) => !COMMON_STEM.test(stemOf(name)) && (isNamedAfter(stemOf(name)) || (isParent && i === 0)));
  const last = words.at(-1) ?? "";
  const stems = [...words, ...[...last].map((_, i) => last.slice(0, i)).slice(3)];
  const short = [...words, ...stems.map((stem) => `${stem}id`)].filter((name) => !COMMON_STEM.test(stemOf(name)));
  const isWord = (name: string): boolean => isParent && name === `${last}id`;
  return [
    ...own.map((name): Meaning => ({ name, relation, column: name, certainty: "likely" })),
    ...short.map(
      (name): Meaning => ({ name, relation, column: "id", certainty: isWord(name) ? "possible" : "remote" }),
    ),
  ];
}

/** What the names of one database stand for, going by its tables and its real references. */
export class Names {
  readonly all: readonly Meaning[];
  readonly #known: Map<string, Meaning[]>;
  readonly #resembling: Map<string, Meaning[]>;

  /** The parent's table comes first in `targets`. */
  constructor(relations: ReadonlyMap<string, Relation>, keyed: readonly KeyedColumn[], targets: readonly Table[]) {
    const teaching = keyed.filter(({ isCarried }) => !isCarried);
    // A key that is itself a reference, as `profiles.user_id` is, does not own its name.
    const references = new Set(teaching.map(({ oid, name }) => `${oid}.${name}`));
    const ownKeys = (table: Table): Column[][] =>
      uniqueKeys(table).filter((key) => !references.has(`${table.oid}.${idColumn(key).name}`));
    const keys = new Map(targets.map((table) => [table.oid, ownKeys(table)]));
    // Hundreds of tables can teach one name.
    const lessons = new Map(teaching.map((each) => [JSON.stringify({ ...each, oid: null }), each]));
    const learned = [...lessons.values()].flatMap(({ name, parentOid, parentColumn, isDependent }): Meaning[] => {
      const relation = relations.get(parentOid);
      if (!relation || COMMON_STEM.test(stemOf(name)) || references.has(`${parentOid}.${parentColumn}`)) return [];
      const certainty = isDependent || plain(relation.name).includes(stemOf(name)) ? "likely" : "possible";
      return [{ name: plain(name), relation, column: plain(parentColumn), certainty }];
    });
    const tables = [...relations.values()].filter(({ kind }) => kind !== "m");
    const known = [...tables.flatMap((relation) => byTableName(relation, keys.get(relation.oid) ?? [])), ...learned];
    const resembling = [...keys].flatMap(([oid, own], i) =>
      byResemblance(relations.get(oid) as Relation, own, i === 0),
    );
    this.all = [...known, ...resembling];
    this.#known = Map.groupBy(known, ({ name }) => name);
    this.#resembling = Map.groupBy(resembling, ({ name }) => name);
  }

  /** The longest ending that means anything decides: `team_user_id` is for `team_users`, if there is such a table. */
  ofColumn(name: string, schema: string): Meaning[] {
    const endings = endingsOf(name).filter((ending, i) => i === 0 || this.#known.has(ending) || ending.endsWith("id"));
    const [all = []] = [this.#known, this.#resembling]
      .flatMap((list) => endings.map((ending) => list.get(ending)))
      .filter(Boolean);
    // With a schema for each tenant, a name means the table in its own.
    const near = new Set(all.filter(({ relation }) => relation.schema === schema).map(({ relation }) => relation.name));
    const meanings = all.filter(({ relation }) => relation.schema === schema || !near.has(relation.name));
    const isClear = all[0]?.name === plain(name) && new Set(meanings.map(({ relation }) => relation)).size === 1;
    return meanings.map((each) => (isClear || each.certainty === "remote" ? each : { ...each, certainty: "possible" }));
  }

  /** For a value of a polymorphic column, such as `Issue`, `Ci::Build` or `auth.user`. */
  ofType(type: string, schema: string): Meaning[] {
    const both = [type, type.replace(/^.*[:./\\]/, "")].map((name) => this.ofColumn(`${name}_id`, schema));
    return both.find((meanings) => meanings.some(({ certainty }) => certainty === "likely")) ?? both[0] ?? [];
  }
}
