import { columnNames, from } from "../catalog/expressions.ts";
import { uniqueKeys } from "../catalog/indexes.ts";
import { isText } from "../catalog/tables.ts";
import type { Column, ForeignKey } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { condition, join, raw, type Sql, sql } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import type { Expiry } from "./policy.ts";
import { asText, hasNoParent, isReadable, isReference } from "./reference.ts";
import type { TimeColumn } from "./time-column.ts";

const SAMPLE_ROWS = 10_000;
/** The application may have deleted a parent or two just now. */
const FEWEST_YOUNG_ORPHANS = 3;

type Sweep = Expiry & { readonly time: TimeColumn };

/** Each counts distinct references, so that one parent with many rows has one vote. */
interface Sample {
  readonly all: number;
  readonly wellFormed: number;
  readonly withParent: number;
  readonly young: number;
  readonly youngWithParent: number;
}

/** Against the wrong column every row looks like an orphan. The newest references show whether `to` is the right one. */
export async function referenceFindings(tx: Connection, given: Expiry, cutoff: string): Promise<Finding[]> {
  const { link, time, setting } = given;
  if (!link || !time) return [];
  const expiry = { ...given, time };
  const sampleAgainst = (key: ForeignKey): Promise<Sample> => takeSample(tx, expiry, key, cutoff);
  const { all, wellFormed, withParent, young, youngWithParent } = await sampleAgainst(link);
  const target = nameOfTarget(link);
  const malformed = `${all - wellFormed} of ${all} sampled values of ${link.label} are not spelled as a key of ${target} is`;
  const refuse = (sample: string, rival: ForeignKey | undefined): Finding[] => [
    finding("implausible_reference", { setting, key: link.label, sample, rival: rival && nameOfTarget(rival) }),
  ];
  const findRival = async (): Promise<ForeignKey | undefined> => {
    for (const rival of rivalsOf(link)) {
      const found = (await sampleAgainst(rival)).withParent;
      if (found > 2 * withParent) return rival;
    }
    return undefined;
  };

  if (wellFormed < all / 2) return refuse(malformed, await findRival());
  const youngOrphans = young - youngWithParent;
  if (youngOrphans > young / 2 && (youngOrphans >= FEWEST_YOUNG_ORPHANS || withParent === 0)) {
    const problem = `${youngOrphans} of ${young} sampled values of ${link.label} in rows too young to expire are not in ${target}`;
    return refuse(problem, await findRival());
  }
  // With no young row to vouch for the link, all rows may well be orphans. Only a sign to the contrary refuses it.
  if (youngWithParent === 0 && withParent < all / 2) {
    const rival = await findRival();
    if (rival || (withParent === 0 && (await lookDifferent(tx, expiry, link))))
      return refuse(`${all - withParent} of ${all} sampled values of ${link.label} are not in ${target}`, rival);
  }
  return wellFormed === all ? [] : [finding("malformed_reference", { setting, sample: malformed })];
}

function nameOfTarget({ parent, pairs }: ForeignKey): string {
  return `${parent.table.label}.${pairs.map((pair) => pair.parent.name)}`;
}

/** The same link to each other unique key of its parent that the references could be. */
function rivalsOf(link: ForeignKey): ForeignKey[] {
  const fits = (child: Column, parent: Column): boolean =>
    isText(child) || child.type === parent.type || (child.typeCategory === "N" && parent.typeCategory === "N");
  return uniqueKeys(link.parent.table)
    .filter((columns) => columns.length === link.pairs.length)
    .map((columns) => ({ ...link, pairs: link.pairs.map((pair, i) => ({ ...pair, parent: columns[i] as Column })) }))
    .filter((rival) => nameOfTarget(rival) !== nameOfTarget(link))
    .filter((rival) => rival.pairs.every(({ child, parent }) => fits(child, parent)) && isReadable(rival));
}

/** A FROM item with the newest rows' references, and `pgdrain_young`. An empty text is no reference, as NULL is. */
function newestRows({ source, time, where }: Sweep, link: ForeignKey, isYoung: Sql): Sql {
  const columns = link.pairs.map(({ child }) => child);
  const areSet = columns.map((column) => raw(`btrim(${asText(column)}) <> ''`));
  return sql`(
    SELECT ${columnNames(columns)}, ${isYoung} AS pgdrain_young FROM ${from(source)}
    WHERE ${time.isSet} AND ${condition(where)} AND ${join(areSet, " AND ")}
    ORDER BY ${time.value} DESC LIMIT ${SAMPLE_ROWS}) pgdrain_newest`;
}

async function takeSample(tx: Connection, expiry: Sweep, link: ForeignKey, cutoff: string): Promise<Sample> {
  const columns = columnNames(link.pairs.map(({ child }) => child));
  const rows = newestRows(expiry, link, sql`NOT (${expiry.time.isBefore(cutoff)})`);
  const [sample] = await tx.objects<Sample>(sql`
    SELECT count(*) AS "all", count(*) FILTER (WHERE is_key) AS "wellFormed",
           count(*) FILTER (WHERE has_parent) AS "withParent", count(*) FILTER (WHERE is_young AND is_key) AS young,
           count(*) FILTER (WHERE is_young AND has_parent) AS "youngWithParent"
    FROM (SELECT pgdrain_young AS is_young, ${isReference(link)} AS is_key, NOT (${hasNoParent(link)}) AS has_parent
          FROM (SELECT ${columns}, bool_or(pgdrain_young) AS pgdrain_young FROM ${rows} GROUP BY ${columns}) pgdrain_distinct
          OFFSET 0) judged`);
  return sample as Sample;
}

/** For keys that are text: the references and the keys have no form in common, such as UUIDs against numbers. */
async function lookDifferent(tx: Connection, expiry: Sweep, link: ForeignKey): Promise<boolean> {
  const formsIn = async (column: Column, rows: Sql): Promise<string[]> => {
    const text = raw(asText(column));
    const forms = await tx.rows(sql`
      SELECT DISTINCT CASE WHEN translate(${text}, '{}-', '') ~* '^[0-9a-f]{32}$' THEN 'uuid'
        WHEN ${text} ~ '^0[0-9]+$' THEN 'padded number' WHEN ${text} ~ '^[0-9]+$' THEN 'number' ELSE 'other' END FROM ${rows}`);
    return forms.flat();
  };
  for (const { child, parent } of link.pairs.filter((pair) => isText(pair.parent))) {
    const someKeys = sql`(SELECT ${columnNames([parent])} FROM ${from(link.parent)} LIMIT ${SAMPLE_ROWS}) keys`;
    const ofKeys = await formsIn(parent, someKeys);
    const ofReferences = await formsIn(child, newestRows(expiry, link, raw("false")));
    if (ofKeys.length > 0 && !ofReferences.some((form) => ofKeys.includes(form))) return true;
  }
  return false;
}
