/** Retention has one share of a rate, and all other work the other. Each gets half while both have work. */
export type Share = "drains" | "retention";

/** What the rows that have been changed still owe to a rate. */
export interface Debt {
  /** When all of them will be paid for. */
  readonly paidAt: number;
  /** How much more of it was retention's than the other share's, at the last charge. */
  readonly retentionLeadMs: number;
}

export const NO_DEBT: Debt = { paidAt: Number.NEGATIVE_INFINITY, retentionLeadMs: 0 };

/**
 * Charges the rows of batches that began `elapsedMs` ago to the rate in the database, as `charged` does, and reads it.
 * Gives undefined if none is set.
 */
export type RateLedger = (
  rows: Record<Share, number>,
  elapsedMs: number,
) => Promise<(Debt & { readonly rowsPerSecond: number }) | undefined>;

/** Both shares pay at the same pace, so a lead stands until the other has paid all, and then shrinks with the debt. */
function standing({ paidAt, retentionLeadMs }: Debt, time: number): { owedMs: number; leadMs: number } {
  const owedMs = Math.max(0, paidAt - time);
  return { owedMs, leadMs: Math.max(-owedMs, Math.min(owedMs, retentionLeadMs)) };
}

/** A batch begins to pay as it starts. Idle time earns no credit. */
export function charged(debt: Debt, share: Share, costMs: number, startedAt: number): Debt {
  const { owedMs, leadMs } = standing(debt, startedAt);
  return {
    paidAt: startedAt + owedMs + costMs,
    retentionLeadMs: share === "retention" ? leadMs + costMs : leadMs - costMs,
  };
}

/** A share does not wait for what the other owes beyond its own debt. */
export function msUntilPaid(debt: Debt, share: Share, now: number): number {
  const { owedMs, leadMs } = standing(debt, now);
  return owedMs - Math.max(0, share === "retention" ? -leadMs : leadMs);
}
