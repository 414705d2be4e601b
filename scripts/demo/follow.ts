import { setTimeout as sleep } from "node:timers/promises";
import { Presets, SingleBar } from "cli-progress";
import { total } from "../../src/drain/counts.ts";
import type { Counts } from "../../src/drain/types.ts";

interface Queued extends Counts {
  readonly status: string;
  readonly finishedAt: Date | null;
  readonly error: { message: string } | null;
}

const POLL_MS = 100;

/** Shows the progress of a queued drain or run from its record, and gives that record once it has completed. */
export async function follow<View extends Queued>(expectedRows: number, read: () => Promise<View>): Promise<View> {
  const format = "{bar} {percentage}%  {value} rows";
  const options = { format, barsize: 24, clearOnComplete: true, noTTYOutput: true, notTTYSchedule: 1_000 };
  const bar = new SingleBar(options, Presets.shades_classic);
  let view = await read();
  bar.start(expectedRows, 0);
  try {
    while (!view.finishedAt) {
      await sleep(POLL_MS);
      view = await read();
      bar.update(total(view.deletedByTable));
    }
  } finally {
    bar.stop();
  }
  if (view.status !== "completed") throw new Error(`The work is ${view.status}: ${view.error?.message}`);
  return view;
}
