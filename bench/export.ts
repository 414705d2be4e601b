// `export`, against a COPY of each table that the server writes to a file itself.
import { chmodSync } from "node:fs";
import { resolve } from "node:path";
import { type Dataset, directChildren, largeValues, threeLevels } from "./datasets.ts";
import type { Method, Prepare } from "./methods.ts";
import { command } from "./product.ts";
import type { Scenario } from "./scenarios.ts";

const copyEachTable: Prepare = async (pool, { path }) => {
  // The server may run as another user.
  chmodSync(".", 0o777);
  return async () => {
    const rowsByTable: Record<string, number | null> = {};
    let where = "id = 1";
    for (const table of ["projects", ...path]) {
      const copy = `COPY (SELECT row_to_json(${table}) FROM ${table} WHERE ${where}) TO '${resolve(table)}'`;
      rowsByTable[`public.${table}`] = (await pool.query(copy)).rowCount;
      where = `parent_id IN (SELECT id FROM ${table} WHERE ${where})`;
    }
    console.log(JSON.stringify({ rowsByTable }));
    return undefined;
  };
};

export const EXPORT_METHODS = {
  copy: { title: "`COPY` for each table", prepare: copyEachTable, countsIn: "rowsByTable" },
  export: { title: "`pg-drain export`", prepare: command("export projects 1 --to out"), countsIn: "rowsByTable" },
} satisfies Record<string, Method>;

function exporting(name: string, title: string, dataset: Dataset): Scenario {
  return { name, title: `Export ${title}`, dataset, methods: ["copy", "export"] };
}

export function exportScenarios(million: number): { usual: Scenario[]; extra: Scenario[] } {
  return {
    usual: [exporting("export", "1M rows in three levels", threeLevels(million))],
    extra: [
      exporting("export-direct", "2M direct children", directChildren(2 * million, 2)),
      exporting("export-x10", "10M rows in three levels", threeLevels(10 * million)),
      exporting("export-large-values", "10k children of 100 kB", largeValues(million / 100)),
    ],
  };
}
