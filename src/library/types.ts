import type { Archive } from "../archive/archives.ts";
import type { DrainView } from "../store/types.ts";

/** A drain's record, as `show` prints it. */
export interface ShownDrain extends DrainView {
  readonly archive?: Archive;
}

type AsJson<Value> = Value extends Date ? string : Value;

/** What `pg-drain show --json` prints. It is plain JSON, with times in ISO 8601. */
export type Drain = { [Field in keyof ShownDrain]: AsJson<ShownDrain[Field]> };

/** The `id` that `enqueue` gave, or the same as your own table stores it. */
export type DrainId = string | bigint | number;

export interface WaitOptions {
  /** Such as `10 minutes`. After that it throws a `DrainError` with the code `timeout`, and the drain goes on. */
  readonly timeout?: string;
  /** Ends the wait, which throws the signal's reason. The drain goes on. */
  readonly signal?: AbortSignal;
  /** Called with the first reading, and with each whose status, rows, estimate or cause of waiting is new. */
  onProgress?(drain: Drain): unknown;
}

export interface CancelOptions {
  /** Cancels also a drain that has changed rows. They stay changed. */
  readonly force?: boolean;
}
