import { rm } from "node:fs/promises";
import { join, resolve, sep } from "node:path";
import type { Config, HookRow } from "pg-drain";

const ARTIFACTS = join(import.meta.dirname, "artifacts");

/** It can be called twice for a run, so a directory that has already gone is no error. */
async function removeArtifacts(runs: HookRow[]): Promise<void> {
  for (const run of runs) {
    const directory = resolve(ARTIFACTS, run.artifact_dir ?? "");
    if (!directory.startsWith(ARTIFACTS + sep)) throw new Error(`The files of run ${run.id} are not in ${ARTIFACTS}.`);
    await rm(directory, { recursive: true, force: true });
  }
}

export default {
  follow: ["metrics.run_id", "params.run_id"],
  hooks: { runs: { columns: ["id", "artifact_dir"], afterDelete: removeArtifacts } },
  retention: {
    trash: { table: "runs", where: "lifecycle_stage = 'deleted'", column: "deleted_at", olderThan: "30 days" },
  },
} satisfies Config;
