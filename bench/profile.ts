import { join } from "node:path";
import { connect } from "./databases.ts";
import type { Profiler } from "./measure.ts";

export const PROFILE_SETTINGS = {
  shared_preload_libraries: "pg_stat_statements",
  "pg_stat_statements.track_planning": "on",
};

const SLOWEST = `
  SELECT round(total_exec_time) AS run, round(total_plan_time) AS plan, calls, rows,
         left(regexp_replace(query, '\\s+', ' ', 'g'), 300) AS text,
         round(sum(total_exec_time + total_plan_time) OVER ()) AS total, sum(calls) OVER () AS statements
  FROM pg_stat_statements WHERE dbid <> (SELECT oid FROM pg_database WHERE datname = current_database())
  ORDER BY total_exec_time + total_plan_time DESC LIMIT 15`;
const HEAD = { run: "run, ms", plan: "plan, ms", calls: "calls", rows: "rows", text: "" };

/** Leaves V8's profile in `folder`, and prints the statements on which the server spent most. */
export function profiler(serverUrl: string, folder: string, name: string): Profiler {
  const file = join(folder, `${name}.cpuprofile`);
  return {
    file,
    async around(work) {
      const client = await connect(serverUrl);
      try {
        await client.query("CREATE EXTENSION IF NOT EXISTS pg_stat_statements; SELECT pg_stat_statements_reset()");
        const result = await work();
        const { rows } = await client.query(SLOWEST);
        console.error(`\n${file}: ${rows[0].total} ms on the server. Statements that succeeded: ${rows[0].statements}`);
        for (const { run, plan, calls, rows: count, text } of [HEAD, ...rows])
          console.error(...[run, plan, calls, count].map((cell) => String(cell).padStart(8)), text);
        return result;
      } finally {
        await client.end();
      }
    },
  };
}
