import type { Schema } from "../../catalog/load.ts";
import type { Engine } from "../../drain/engine.ts";
import { unarchivedFindings } from "../../preflight/unarchived.ts";
import { archiveCaveats } from "../output/archive-text.ts";
import { duration } from "../output/format.ts";

/** Ends a question about deleting rows: whether they can be had back. */
export async function forHowLong({ db }: Engine, { graph }: Schema, archiveMs: number | undefined): Promise<string> {
  if (!archiveMs) return " for good";
  const gaps = archiveCaveats(await unarchivedFindings(db, graph));
  return `, with an archive for ${duration(archiveMs / 1000)}${gaps}`;
}
