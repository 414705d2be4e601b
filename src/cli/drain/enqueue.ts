import { configuredArchive } from "../../archive/archives.ts";
import type { Schema } from "../../catalog/load.ts";
import { parseDuration } from "../../config/duration.ts";
import type { Database } from "../../db/database.ts";
import { outwaitLocks } from "../../db/locks.ts";
import { LONG_READ_LIMITS } from "../../db/transaction.ts";
import { requireSafeDelay } from "../../doctor/reusable-keys.ts";
import { usageError } from "../../errors.ts";
import { checkKey, requireKeys } from "../../rows/parent.ts";
import { findRoot, notFound, parentRoot } from "../../rows/root.ts";
import { addCondition, requestLists } from "../../store/bulk.ts";
import { type DrainView, showDrain } from "../../store/drain-views.ts";
import { markMayBeGone, requestedEarlier } from "../../store/drains.ts";
import { enqueue as request } from "../../store/enqueue.ts";
import { inTransaction, storeOn } from "../../store/store.ts";
import { listedParent } from "../../worker/drain-work.ts";
import { warn } from "../output/progress.ts";
import { drainsText, drainText } from "../output/record-text.ts";
import type { Session } from "../session.ts";
import { type ChoiceOptions, choosesMany, listChoice, readChoice } from "./choice.ts";
import { parseKeys } from "./keys.ts";
import { askedOfKeys, drainQuestion } from "./question.ts";

interface EnqueueOptions extends ChoiceOptions {
  readonly yes?: boolean;
  readonly ifExists?: boolean;
  readonly delay?: string;
  readonly requestedBy?: string;
}

export async function enqueue(
  session: Session,
  table: string,
  words: string[],
  options: EnqueueOptions,
): Promise<void> {
  const { yes, ifExists, delay, requestedBy } = options;
  const isBulk = choosesMany(words, options, true);
  // A mistake should come out before the question does.
  const delayMs = delay === undefined ? 0 : parseDuration(delay, "--delay");
  const engine = await session.engine();
  const schema = await outwaitLocks(() => listedParent(engine, table));
  const isDelayed = delayMs > 0 || !!schema.parentSettings?.delay;
  if (isBulk) return enqueueMany(session, engine.db, schema, options, isDelayed);
  const parent = schema.graph.root.table;
  const keys = parseKeys(parent, words);
  for (const key of keys) {
    const root = { ...parentRoot(schema, key), guard: undefined };
    if (isDelayed) requireSafeDelay(schema, Object.keys(root.values));
    await checkKey(engine.db, parent, root.values);
    if (!ifExists && (await engine.db.readAtLength((tx) => findRoot(tx, root))).rows.length === 0) throw notFound(root);
  }
  const store = await session.store();
  const terms = { archiveMs: configuredArchive(schema), isQueued: true };
  await session.confirm(yes, () => drainQuestion(engine.db, schema, askedOfKeys(schema, keys), terms));

  const drains = await inTransaction(store, async (tx) => {
    const requests = await request(tx.$client, { table: parent.sqlName, keys, delay, requestedBy });
    const ids = requests.map(({ id }) => BigInt(id));
    await markMayBeGone(tx, ids);
    for (const id of delay === undefined ? [] : await requestedEarlier(tx, ids))
      session.logger.warn(
        `Drain ${id} was requested earlier and keeps its own delay. Pause or cancel it to hold it back.`,
      );
    const views: DrainView[] = [];
    for (const id of ids) views.push(await showDrain(tx, id));
    return views;
  });
  if (drains[0] && drains.length === 1) session.print(drains[0], drainText(drains[0]));
  else session.print({ drains }, drainsText(drains));
}

/** A condition's rows are listed here, and a worker only checks them again. */
async function enqueueMany(
  session: Session,
  db: Database,
  schema: Schema,
  options: EnqueueOptions,
  isDelayed: boolean,
): Promise<void> {
  const { root } = schema.graph;
  const keys = requireKeys(root.table);
  await session.store();
  const choice = await readChoice(db, root.table, options);
  const columns =
    "columns" in choice ? choice.columns : (keys.find((key) => key.every(({ notNull }) => notNull)) ?? keys[0]);
  const names = columns.map(({ name }) => name);
  if (isDelayed) requireSafeDelay(schema, names);
  const chosen = await listChoice(db, schema, root.table.sqlName, choice, columns);
  const problem = `The key of ${root.table.sqlName} does not tell these rows from all others, as the queue needs.`;
  const unnamed = usageError("no_key", `${problem} Use pg-drain run.`);
  if (chosen.lists.some(({ filenode }) => filenode)) throw unnamed;
  warn(session.logger, chosen.findings);
  const terms = { archiveMs: configuredArchive(schema), isQueued: true };
  await session.confirm(options.yes, () => drainQuestion(db, schema, chosen, terms));

  const drain = await db.withConnection(async (tx) => {
    tx.begin("READ COMMITTED", LONG_READ_LIMITS);
    const lists = "lists" in choice ? choice.lists : chosen.lists;
    const id = await requestLists(tx, { columns, lists }, { ...options, table: root.table.sqlName });
    if (chosen.job.where !== undefined) await addCondition(tx, id, chosen.job.where);
    const view = await showDrain(storeOn(tx.client), id);
    // With table inheritance, a key can match rows that the condition does not.
    if ("where" in choice && (view.matchedRows ?? 0) > chosen.matchedRows) throw unnamed;
    await tx.commit();
    return view;
  });
  session.print(drain, drainText(drain));
}
