import pg from "pg";
import { runOnce } from "pg-drain/worker";
import config from "./pg-drain.config.mjs";
import { keep, offboard, prisma, progressOf } from "./tenants.ts";

async function report(): Promise<void> {
  console.log(`acme: ${await progressOf("acme")}; globex: ${await progressOf("globex")}`);
}

await offboard("acme");
await offboard("globex", "30 days");
await report();

// In production, pg-drain worker does this all the time.
const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
await runOnce({ pool, config }).finally(() => pool.end());
await report();

await keep("globex");
await report();
await prisma.$disconnect();
