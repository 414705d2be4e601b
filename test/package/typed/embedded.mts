import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { enqueue } from "pg-drain";
import { migrate, startWorker, type Worker } from "pg-drain/worker";

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
await migrate(pool);
await enqueue(pool, { table: "projects", key: 45 });
const worker: Worker = await startWorker({ pool, config: { parents: { projects: {} } } });
while ((await pool.query("SELECT FROM projects WHERE id = 45")).rowCount) await sleep(50);
await worker.stop();
await pool.end();
