import { configuredArchive } from "../../archive/archives.ts";
import type { Schema } from "../../catalog/load.ts";
import { LONG_READ_LIMITS } from "../../db/transaction.ts";
import { requireSafeDelay } from "../../doctor/reusable-keys.ts";
import { chooseRows } from "../../drain/bulk/choose.ts";
import type { Engine } from "../../drain/engine.ts";
import { keysInMemory } from "../../drain/lists/keys.ts";
import { type DrainError, usageError } from "../../errors.ts";
import { requireKeys } from "../../rows/parent.ts";
import { addCondition, requestLists } from "../../store/bulk.ts";
import { showDrain } from "../../store/drain-views.ts";
import type { RequestOptions } from "../../store/enqueue.ts";
import { storeOn } from "../../store/store.ts";
import { warn } from "../output/progress.ts";
import { drainText } from "../output/record-text.ts";
import type { Session } from "../session.ts";
import { askedOfMany, type ChoiceOptions, readChoice, recheckOf } from "./choice.ts";
import { drainQuestion } from "./question.ts";

interface Options extends ChoiceOptions, Omit<RequestOptions, "table"> {
  readonly yes?: boolean;
  /** By the request or by the configuration. */
  readonly isDelayed: boolean;
}

/** A condition's rows are listed here, and a worker only checks them again. */
export async function enqueueMany(session: Session, engine: Engine, schema: Schema, options: Options): Promise<void> {
  const { db } = engine;
  const { root } = schema.graph;
  const keys = requireKeys(root.table);
  await session.store();
  const choice = await readChoice(db, root.table, options);
  const columns =
    "columns" in choice ? choice.columns : (keys.find((key) => key.every(({ notNull }) => notNull)) ?? keys[0]);
  if (options.isDelayed)
    requireSafeDelay(
      schema,
      columns.map(({ name }) => name),
    );
  const chosen = await chooseRows(db, root, choice, () => columns);
  const unnamed = (): DrainError =>
    usageError(
      "no_key",
      `The key of ${root.table.sqlName} does not tell these rows from all others, as the queue needs. Use pg-drain run.`,
    );
  if (chosen.lists.some(({ filenode }) => filenode)) throw unnamed();
  const recheck = await recheckOf(db, schema.graph, options);
  warn(session.logger, recheck.findings);
  const asked = askedOfMany(schema, { table: root.table.sqlName, keys: keysInMemory(chosen.lists) }, chosen, recheck);
  const terms = { archiveMs: configuredArchive(schema), isQueued: true };
  await session.confirm(options.yes, () => drainQuestion(db, schema, asked, terms));

  const drain = await db.withConnection(async (tx) => {
    tx.begin("READ COMMITTED", LONG_READ_LIMITS);
    const lists = "lists" in choice ? choice.lists : chosen.lists;
    const id = await requestLists(tx, { columns, lists }, { ...options, table: root.table.sqlName });
    if (recheck.where !== undefined) await addCondition(tx, id, recheck.where);
    const view = await showDrain(storeOn(tx.client), id);
    // With table inheritance, a key can match rows that the condition does not.
    if ("where" in choice && (view.matchedRows ?? 0) > chosen.matchedRows) throw unnamed();
    await tx.commit();
    return view;
  });
  session.print(drain, drainText(drain));
}
