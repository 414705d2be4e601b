import { z } from "zod";
import { DrainError, errorsAmong, type Finding, failure, usageError } from "../errors.ts";
import { checkKey, keyAsText, keyValues, type Parent } from "../rows/parent.ts";
import { parentRoot, type Root, refusalOf } from "../rows/root.ts";
import { rowsQuery } from "../rows/select.ts";
import type { Remarks } from "./batch/run.ts";
import { progressOf, rowsChanged } from "./counts.ts";
import { Descent } from "./descent/descent.ts";
import { descentStateSchema, startDescent } from "./descent/state.ts";
import type { Engine } from "./engine.ts";
import { headwaySchema } from "./headway.ts";
import { runSlice, type Stepper } from "./run-slice.ts";
import { Slice } from "./slice.ts";
import { foreseeLeftovers, leftoverQueries, leftoverSweep, leftoversByKey, planLeftovers } from "./sweep/leftovers.ts";
import { leftoverSchema } from "./sweep/state.ts";
import type { DrainResult, DrainSliceOptions, SavedState } from "./types.ts";

const stateSchema = z.object({
  format: z.literal(1),
  /** The row that this state belongs to. */
  parent: z.string().optional(),
  /** Absent once the parent has gone. */
  descent: descentStateSchema.optional(),
  /** Absent from the states of older releases. */
  isParentGone: z.boolean().optional(),
  leftovers: z.array(leftoverSchema),
  /** Whoever keeps the state adds this after a pause or a failure. Much may have changed, so a preflight is due. */
  hasStoodStill: z.boolean().optional(),
  ...headwaySchema.shape,
});
type DrainState = z.infer<typeof stateSchema>;

function openState(saved: SavedState | undefined): DrainState {
  if (saved === undefined) return { format: 1, descent: startDescent(), leftovers: [] };
  const parsed = stateSchema.safeParse(saved);
  if (!parsed.success || (!parsed.data.descent && parsed.data.parent === undefined)) throw notAState();
  const { hasStoodStill, ...state } = parsed.data;
  if (hasStoodStill && state.descent) state.descent.version = undefined;
  return state;
}

function notAState(): DrainError {
  return usageError(
    "invalid_state",
    "This is not the state of a drain. Pass result.state unchanged, or none to start again.",
  );
}

/** The parent, if it is still there and has lost rows. */
export function halfEmptied(saved: SavedState): string[] {
  const { parent, descent } = openState(saved);
  return parent && descent?.commits ? [parent] : [];
}

/** Runs one slice of a drain: until the parent has gone, or the budget is spent. */
export async function drainSlice(
  engine: Engine,
  parent: Parent,
  options: DrainSliceOptions = {},
): Promise<DrainResult> {
  const key = keyAsText(parent.key);
  const slice = new Slice(engine, openState(options.state), options);

  const start = async (): Promise<Stepper> => {
    const { table } = slice.schema.graph.root;
    const root = parentRoot(slice.schema, keyValues(table, key), options.guard);
    if (slice.state.parent === undefined) {
      await checkKey(engine.db, table, root.values);
      slice.state.leftovers = await foreseeLeftovers(engine.db, slice.schema.graph, root);
      if (options.ifExists && !options.keepParent) await startAtLinks(slice, root);
    }
    slice.state.parent ??= root.description;
    if (slice.state.parent !== root.description)
      throw usageError(
        "invalid_state",
        `This state belongs to the drain of ${slice.state.parent}. Pass none to start again.`,
      );
    // A state that has lost its descent would pass for one whose parent has gone.
    const isUnproven = !slice.state.descent && !slice.state.isParentGone && !options.keepParent;
    if (isUnproven && (await exists(slice, root))) throw notAState();
    return drainSteps(slice, root, options);
  };

  try {
    return await runSlice(slice, { table: [parent.table] }, start);
  } catch (error) {
    if (!(error instanceof DrainError)) throw error;
    if (error.code === "not_found" && options.ifExists) return { status: "completed", ...slice.progress };
    const partialRows = error.code === "invalid_state" ? [] : halfEmptied(slice.state);
    if (partialRows.length > 0) error.progress = progressOf(slice.progress, partialRows);
    throw error;
  }
}

async function exists({ engine }: Slice, root: Root): Promise<boolean> {
  return (await engine.db.readAll([rowsQuery(root)])).some(({ rowCount }) => rowCount > 0);
}

/** Where the row has gone already, the rows that link to it are all that is left to do. */
async function startAtLinks(slice: Slice<DrainState>, root: Root): Promise<void> {
  const leftovers = leftoversByKey(slice.schema.graph, root.values);
  if (leftovers.length === 0 || slice.state.leftovers.length > 0) return;
  const findings = await slice.schemaFindings();
  if (errorsAmong(findings).length > 0) throw refusalOf(root, findings);
  if (!(await exists(slice, root))) Object.assign(slice.state, { descent: undefined, isParentGone: true, leftovers });
}

/** The parent and all below it; then its links once more. */
function drainSteps(slice: Slice<DrainState>, root: Root, { keepParent, state: saved }: DrainSliceOptions): Stepper {
  const { state } = slice;
  const { graph } = slice.schema;
  const apply = (results: string[][][] | undefined): Remarks => {
    const leftovers = results ? planLeftovers(graph, results) : state.leftovers;
    Object.assign(state, { descent: undefined, isParentGone: !keepParent, leftovers });
    return { isLast: leftovers.length === 0, isParentGone: true };
  };
  const stop = (found: Finding): DrainError =>
    saved || rowsChanged(slice.progress) > 0 ? failure(found) : refusalOf(root, [found]);
  const ending = { reads: leftoverQueries(graph, root), apply };
  let work: Stepper | undefined = state.descent && new Descent(slice, root, state.descent, ending, keepParent);

  return {
    async step(): Promise<boolean> {
      if (state.descent) {
        await work?.step();
        if (!state.descent) work = undefined;
      } else if (state.leftovers[0]) {
        work ??= leftoverSweep(slice, state.leftovers, stop);
        if (await work.step()) {
          state.leftovers.shift();
          work = undefined;
        }
      }
      return !state.descent && state.leftovers.length === 0;
    },
  };
}
