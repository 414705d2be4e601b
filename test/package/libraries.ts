import { PrismaPg } from "@prisma/adapter-pg";
import { drizzle } from "drizzle-orm/node-postgres";
import knex from "knex";
import { Kysely, PostgresDialect } from "kysely";
import type { Executor } from "../../src/index.ts";
import type { TestDatabase } from "../support/database.ts";
import { afterTest } from "../support/overlap.ts";
import { generateClient } from "./prisma-client.ts";

export type Login = Pick<TestDatabase, "url" | "pool">;
type Work = (tx: Executor) => Promise<unknown>;

/** Each runs `work` in one of the library's own transactions, which rolls back if it throws. */
export const LIBRARIES: Record<string, (login: Login, work: Work) => Promise<unknown>> = {
  async pg({ pool }, work) {
    const client = await pool.connect();
    await client.query("BEGIN");
    return work(client)
      .then(async (result) => (await client.query("COMMIT")) && result)
      .finally(() => client.release(true));
  },
  drizzle: ({ pool }, work) => drizzle({ client: pool }).transaction(work),
  Kysely: ({ pool }, work) => new Kysely({ dialect: new PostgresDialect({ pool }) }).transaction().execute(work),
  Knex({ url }, work) {
    const db = knex({ client: "pg", connection: url });
    return db.transaction(work).finally(() => db.destroy());
  },
};

const PrismaClient = generateClient();

export function openPrisma(url: string) {
  const prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString: url }) });
  afterTest(() => prisma.$disconnect());
  return prisma;
}
