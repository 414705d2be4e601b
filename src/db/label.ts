import { AsyncLocalStorage } from "node:async_hooks";

/** What a statement is for. The server logs statements and shows them to other roles, so a row's key has no place here. */
export type Label = Partial<Record<(typeof FIELDS)[number], unknown>>;

const FIELDS = ["drain", "run", "restore", "policy", "table", "task"] as const;
/** pg_stat_activity keeps 1 kB of a statement, and most of that should be the statement. */
const LONGEST_VALUE = 130;

const labels = new AsyncLocalStorage<Label>();

/** Labels the statements that `work` sends on a `Connection`. The fields of a label around this one hold. */
export function labelled<Result>(label: Label, work: () => Result): Result {
  return labels.run({ ...label, ...labels.getStore() }, work);
}

/** As in a URL, so that no name can end the comment, open another, or pass for a quote or a parameter. */
function encoded(value: unknown): string {
  const asBytes = (text: string): string => Buffer.from(text).toString("hex").toUpperCase().replace(/../g, "%$&");
  return String(value)
    .replace(/[^\w.-]+/g, asBytes)
    .slice(0, LONGEST_VALUE);
}

/** What goes before each statement here. At its end, the server would cut it off. */
export function currentComment(): string {
  const label = labels.getStore();
  if (!label) return "";
  const fields = FIELDS.flatMap((name) => (label[name] === undefined ? [] : `${name}=${encoded(label[name])}`));
  return `/* ${["pg-drain", ...fields].join(" ")} */ `;
}
