import { error, type Words, warning } from "./kind.ts";

/** A foreign key whose rows are updated. `otherwise` completes "…, or ". */
export interface Update {
  readonly key: string;
  readonly action: string;
  readonly otherwise: string;
}

/** A foreign key that blocks. Each of `alternatives` completes "…, or ". */
export interface Blocking {
  readonly action: string;
  readonly child: string;
  readonly alternatives: readonly string[];
}

/** It begins a hold's condition, so that an error in that can name the setting. */
const HOLD_MARK = /^\/\* protect \S+ \*\/ /;

function ofUpdate({ key, action, otherwise }: Update, problem: string, remedy: string): Words {
  return { key, problem: `${action} on ${key} ${problem}.`, remedy: `${remedy}, or ${otherwise}.` };
}

/** What the rows of one drain show, before it starts or on its way. */
export const ROW_FINDINGS = {
  not_found: error(
    "A row that does not exist",
    "Check the key, or add --if-exists.",
    ({ when }: { when: "now" | "requested" }) =>
      when === "now"
        ? {
            problem: "There is no such row.",
            remedy: "Check the key. With --if-exists (ifExists), a drain accepts a row that is already gone.",
          }
        : {
            problem: "There was no such row when it was requested.",
            remedy: "Check the key. If a row has been created with it since, request that one.",
          },
  ),
  guard_fails: error(
    "A guard that does not hold",
    "Make the parent's where true for the row, or change it.",
    ({ guard }: { guard?: string }) => ({
      problem: `Its guard (${guard}) does not hold.`,
      remedy: "Make it true for this row, or change the guard.",
    }),
  ),
  has_delay: error(
    "A parent with a delay",
    "Request it with pg-drain enqueue, or add --now to delete it at once.",
    ({ parent, delay }: { parent: string; delay: string }) => ({
      problem: `parents.${parent} has a delay of ${delay}, in which a drain can be cancelled.`,
    }),
  ),
  protected: error(
    "Rows that a foreign key or protect keeps",
    "Delete the rows that hold the key first, list it in follow or detach, or lift the hold.",
    (facts: { key: string; row: string } & (Blocking | { where?: string })) => ({
      key: facts.key,
      ...("action" in facts
        ? {
            problem: `${facts.key} (${facts.action}) protects ${facts.row}.`,
            remedy: `Delete those rows of ${facts.child} first, or ${facts.alternatives.join(", or ")}.`,
          }
        : {
            problem: `${facts.row} may not go: protect keeps the rows where ${facts.where?.replace(HOLD_MARK, "")}.`,
            remedy: "Lift the hold on that row, or change the entry in protect.",
          }),
    }),
  ),
  set_fails: error(
    "A tombstone or a policy's set that would fail",
    "Give values that the table accepts, such as concat('deleted-', id) for a unique column.",
    ({ table, cause }: { table: string; cause: string }) => ({
      problem: `The UPDATE that blanks rows of ${table} would fail: ${cause}.`,
    }),
  ),
  update_fails: error(
    "A SET NULL, SET DEFAULT or detach that would fail",
    "Lift the constraint, or list the key in follow.",
    (facts: Update & { cause?: string }) =>
      facts.cause === undefined
        ? ofUpdate(facts, "would leave rows pointing at a row that goes", "Point them elsewhere")
        : ofUpdate(facts, `would fail: ${facts.cause}`, "Lift that constraint"),
  ),
  order_dependent: error(
    "Foreign keys that share a column",
    "Name the key's own columns in ON DELETE SET NULL (…), or list it in follow.",
    (facts: Update & { other: string }) =>
      ofUpdate(
        facts,
        `changes a column that ${facts.other} uses too, so what a DELETE leaves depends on the order of its cascade`,
        facts.action === "detach" ? "Update those rows first" : "Name the key's own columns in ON DELETE SET NULL (…)",
      ),
  ),
  no_placeholder: error(
    "A placeholder that does not exist",
    "Insert that row, or give that key another value in detach.",
    ({ placeholder }: { placeholder: string }) => ({ problem: `${placeholder} does not exist.` }),
  ),
  placeholder_goes: error(
    "A placeholder that would be deleted",
    "Leave that row out, or give that key another value in detach.",
    ({ placeholder }: { placeholder: string }) => ({ problem: `${placeholder} would itself be deleted.` }),
  ),
  delete_rejected: error(
    "A DELETE that the server rejects",
    "Remove that obstacle, and drain it again.",
    ({ cause }: { cause: string }) => ({ problem: `The server rejects the DELETE: ${cause}.` }),
  ),
  cascade_only: error(
    "Too many rows that go only by cascade",
    "Raise batchSize, change the trigger, or delete those rows as it allows in a beforeDelete hook, which plan does not call.",
    (facts: { child: string; parent: string; cause: string; batchSize: number }) => ({
      problem: `Rows of ${facts.child} can go only with the row of ${facts.parent} above them (${facts.cause}), and one has more than a batch of ${facts.batchSize}.`,
    }),
  ),
  cascade_only_blocks: error(
    "Rows that go only by cascade, and hold up others",
    "Let the trigger pass a direct DELETE, or delete those rows first in a way that it allows.",
    ({ child, cause, foreignKey }: { child: string; cause: string; foreignKey?: string }) => ({
      problem: `Rows of ${child} can go only with the row above them (${cause}), and ${foreignKey ? `${foreignKey} needs them, or rows below them, to go earlier` : "their table is in a cycle of cascades"}.`,
    }),
  ),
  read_only: warning(
    "A read-only connection, on which nothing is rehearsed",
    "A drain rehearses its changes before it deletes anything.",
    () => ({
      problem: "The connection is read-only, so no DELETE, SET NULL or SET DEFAULT was rehearsed.",
    }),
  ),
};
