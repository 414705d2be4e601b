import { refusal } from "../errors.ts";
import { finding } from "../findings/catalogue.ts";
import { sql } from "./drizzle.ts";
import type { Store } from "./store.ts";

const OUR_SCHEMAS = sql`(SELECT oid FROM pg_namespace WHERE nspname IN ('pgdrain', 'pgdrain_boss'))`;

/** The publications that carry our tables, or would once they exist. */
async function ourPublications(store: Store): Promise<string[]> {
  const { rows: catalogs } = await store.execute(sql`SELECT WHERE to_regclass('pg_publication_namespace') IS NOT NULL`);
  // FOR TABLES IN SCHEMA came with PostgreSQL 15.
  const bySchema = sql`OR p.oid IN (SELECT pnpubid FROM pg_publication_namespace WHERE pnnspid IN ${OUR_SCHEMAS})`;
  const { rows } = await store.execute<{ pubname: string }>(sql`
    SELECT pubname FROM pg_publication p
    WHERE puballtables ${catalogs.length > 0 ? bySchema : sql``} OR p.oid IN (
      SELECT prpubid FROM pg_publication_rel JOIN pg_class c ON c.oid = prrelid WHERE relnamespace IN ${OUR_SCHEMAS})
    ORDER BY 1`);
  return rows.map(({ pubname }) => pubname);
}

/** Logical replication carries no DDL, and a subscriber stops at the first row of a table or column that it lacks. */
export async function refusePublished(store: Store, allowed: readonly string[]): Promise<void> {
  const findings = (await ourPublications(store))
    .filter((name) => !allowed.includes(name))
    .map((name) => finding("published", { name }));
  if (findings.length > 0) throw refusal("migrate", findings);
}
