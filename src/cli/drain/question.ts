import type { Schema } from "../../catalog/load.ts";
import type { Engine } from "../../drain/engine.ts";
import { unarchivedFindings } from "../../preflight/unarchived.ts";
import { counted, duration } from "../output/format.ts";

/** Ends a question about deleting rows: whether they can be had back. */
export async function forHowLong({ db }: Engine, { graph }: Schema, archiveMs: number | undefined): Promise<string> {
  if (!archiveMs) return " for good";
  const triggers = (await unarchivedFindings(db, graph)).length;
  const gaps = triggers > 0 ? ` that lacks what ${counted(triggers, "trigger deletes", "triggers delete")}` : "";
  return `, with an archive for ${duration(archiveMs / 1000)}${gaps}`;
}
