import { usageError } from "../../errors.ts";
import { liveRate, resetLiveRate, setLiveRate } from "../../store/live-rate.ts";
import type { Session } from "../session.ts";

interface ThrottleOptions {
  readonly rowsPerSecond?: string;
  readonly reset?: boolean;
}

const LOWEST_RATE = 0.001;
const HIGHEST_RATE = 1e9;

function parseRate(text: string): number {
  const rate = Number(text);
  if (/^[\d.]+$/.test(text) && rate >= LOWEST_RATE && rate <= HIGHEST_RATE) return rate;
  const remedy = "To stop all work, run pg-drain pause --all. To lift the limit, use --reset.";
  throw usageError(
    "invalid_usage",
    `--rows-per-second takes a number from ${LOWEST_RATE} to ${HIGHEST_RATE}. ${remedy}`,
  );
}

export async function throttle(session: Session, { rowsPerSecond, reset }: ThrottleOptions): Promise<void> {
  if (reset && rowsPerSecond !== undefined)
    throw usageError("invalid_usage", "Give --rows-per-second or --reset, and not both.");
  const wanted = rowsPerSecond === undefined ? undefined : parseRate(rowsPerSecond);
  const store = await session.store();
  if (wanted) await setLiveRate(store, wanted);
  if (reset) await resetLiveRate(store);
  const rate = await liveRate(store);
  session.print(
    rate ?? { rowsPerSecond: null, setAt: null, setBy: null },
    rate
      ? `All work together is held to ${rate.rowsPerSecond} rows a second, set by ${rate.setBy} at ${rate.setAt.toISOString()}.`
      : "No rate is set in the database. Each process keeps to its own throttle.rowsPerSecond, if it has one.",
  );
}
