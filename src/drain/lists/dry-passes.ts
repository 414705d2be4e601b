import type { Schema } from "../../catalog/load.ts";
import type { Database } from "../../db/database.ts";
import type { Ledger } from "../../preflight/ledger.ts";
import { addTallies, total } from "../counts.ts";
import { DrySweep, type DryTarget } from "../sweep/dry-sweep.ts";
import { startSweep } from "../sweep/state.ts";
import type { Listed } from "./key-range.ts";
import { passOver } from "./listed-sweep.ts";
import { isWide, repeats, startPass, startPasses } from "./passes.ts";

/** Enters in a ledger what all passes over some listed rows would delete. Gives those that would be skipped, by cause. */
export async function dryListedSweep(
  db: Database,
  schema: Schema,
  ledger: Ledger,
  listed: Listed & Pick<DryTarget, "narrow">,
): Promise<Record<string, number>> {
  const passes = startPasses(listed.keys.count);
  for (;;) {
    const sweep = new DrySweep(db, schema, ledger);
    const state = { passes, sweep: startSweep(), leftovers: [] };
    for await (const turn of passOver(db, listed, state, () => sweep.chunkRows, ledger.gone)) {
      if (!turn) continue;
      const { freed } = sweep;
      await sweep.sweep(turn.target);
      if (sweep.freed - freed === turn.range.size) turn.range.keepFound(passes, []);
    }
    const skipped = total(sweep.skippedByKey);
    if (!repeats(passes, { left: skipped, skipped, isIdle: isWide(passes) && sweep.freed === 0 }))
      return addTallies(passes.skippedByKey, sweep.skippedByKey);
    startPass(passes);
  }
}
