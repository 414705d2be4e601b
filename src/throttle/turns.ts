interface Turn {
  /** Changed since it began, or left over from a turn that took too many. */
  rows: number;
  beginsAt: number;
}

const LONGEST_TURN_MS = 1_000;
const RETRY_MS = 20;

/**
 * Shares a rate evenly. A turn lasts for a number of rows or a second, however many batches that takes. The next begins
 * once the debt as it then stood is paid, whatever others add later.
 */
export class Turns {
  readonly #byShare = new Map<unknown, Turn>();

  spend(share: unknown, rows: number): void {
    const turn = this.#byShare.get(share);
    if (turn) turn.rows += rows;
  }

  /** `owedMs` is the debt of all shares together. */
  msUntilTurn(share: unknown, rowsPerTurn: number, owedMs: number, now = performance.now()): number {
    const turn = this.#byShare.get(share) ?? { rows: 0, beginsAt: now + owedMs };
    this.#byShare.set(share, turn);
    const isOpen = ({ rows, beginsAt }: Turn): boolean => rows < rowsPerTurn && now - beginsAt < LONGEST_TURN_MS;
    if (turn.beginsAt <= now && !isOpen(turn)) {
      // A turn that has just begun is not in the debt yet.
      if (owedMs === 0 && turn.rows >= rowsPerTurn && [...this.#byShare.values()].some(isOpen)) return RETRY_MS;
      turn.rows = owedMs > 0 ? Math.max(0, turn.rows - rowsPerTurn) : 0;
      turn.beginsAt = now + owedMs;
    }
    return Math.max(0, turn.beginsAt - now);
  }
}
