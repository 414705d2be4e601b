import { configuredArchive } from "../../archive/archives.ts";
import { parseDuration } from "../../config/duration.ts";
import { outwaitLocks } from "../../db/locks.ts";
import { requireSafeDelay } from "../../doctor/reusable-keys.ts";
import { drainWorkload } from "../../drain/forecast/workloads.ts";
import { checkKey } from "../../rows/parent.ts";
import { findRoot, notFound, parentRoot } from "../../rows/root.ts";
import { type DrainView, showDrain } from "../../store/drain-views.ts";
import { markMayBeGone, requestedEarlier } from "../../store/drains.ts";
import { enqueue as request } from "../../store/enqueue.ts";
import { inTransaction } from "../../store/store.ts";
import { listedParent } from "../../worker/drain-work.ts";
import { printable } from "../output/format.ts";
import { drainsText, drainText } from "../output/record-text.ts";
import type { Session } from "../session.ts";
import { type ChoiceOptions, choosesMany } from "./choice.ts";
import { enqueueMany } from "./enqueue-many.ts";
import { parseKeys } from "./keys.ts";
import { drainQuestion } from "./question.ts";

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
  if (isBulk) return enqueueMany(session, engine, schema, { ...options, isDelayed });
  const parent = schema.graph.root.table;
  const keys = parseKeys(parent, words);
  const roots = keys.map((key) => ({ ...parentRoot(schema, key), guard: undefined }));
  for (const root of roots) {
    if (isDelayed) requireSafeDelay(schema, Object.keys(root.values));
    await checkKey(engine.db, parent, root.values);
    if (!ifExists && (await engine.db.readAtLength((tx) => findRoot(tx, root))).rows.length === 0) throw notFound(root);
  }
  const store = await session.store();
  const name = roots.length === 1 ? `${roots[0]?.description}` : `${roots.length} rows of ${parent.label}`;
  const asked = { name: printable(name), parents: keys.length, workload: drainWorkload(schema, ...keys) };
  const terms = { archiveMs: configuredArchive(schema), isQueued: true };
  await session.confirm(yes, () => drainQuestion(engine.db, schema, asked, terms));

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
