export type Severity = "error" | "warning";

/** What one finding says. */
export interface Words {
  readonly problem: string;
  /** The SQL, the setting or the step that cures it. */
  readonly remedy: string;
  /** The foreign key or link concerned, as `schema.table.column`. */
  readonly key?: string;
}

/** One entry of the catalogue. */
export interface Kind<Facts> {
  readonly severity: Severity;
  /** Heads the findings of this kind, and its row in docs/reference/findings.md. */
  readonly title: string;
  /** What to do about any of them. */
  readonly advice: string;
  /** The advice stands in for a missing remedy. */
  say(facts: Facts): Pick<Words, "problem"> & Partial<Words>;
}

interface Declare {
  (title: string, advice: string, say: () => Pick<Words, "problem">): Kind<void>;
  <Facts>(title: string, advice: string, say: Kind<Facts>["say"]): Kind<Facts>;
}

function kindOf(severity: Severity): Declare {
  return <Facts>(title: string, advice: string, say: Kind<Facts>["say"]) => ({ severity, title, advice, say });
}

export const error: Declare = kindOf("error");
export const warning: Declare = kindOf("warning");
