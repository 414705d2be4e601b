import { z } from "zod";
import type { Connection } from "../db/connection.ts";
import { DrainError, usageError } from "../errors.ts";
import { checkKey, keyAsText, keyValues, type Parent } from "../rows/parent.ts";
import { parentRoot, type Root } from "../rows/root.ts";
import type { Report } from "./batch/plan.ts";
import { progressOf } from "./counts.ts";
import { Descent } from "./descent/descent.ts";
import { descentStateSchema, startDescent } from "./descent/state.ts";
import type { Engine } from "./engine.ts";
import { runSlice, type Stepper } from "./run-slice.ts";
import { Slice } from "./slice.ts";
import { foreseeLeftovers, leftoverSchema, leftoverSweep, planLeftovers } from "./sweep/leftovers.ts";
import type { DrainResult, DrainSliceOptions, SavedState } from "./types.ts";

const stateSchema = z.object({
  format: z.literal(1),
  /** The row that this state belongs to. */
  parent: z.string().optional(),
  /** Absent once the parent has gone. */
  descent: descentStateSchema.optional(),
  leftovers: z.array(leftoverSchema),
});
type DrainState = z.infer<typeof stateSchema>;

function openState(saved: SavedState | undefined): DrainState {
  if (saved === undefined) return { format: 1, descent: startDescent(), leftovers: [] };
  const parsed = stateSchema.safeParse(saved);
  if (parsed.success) return parsed.data;
  throw usageError(
    "invalid_state",
    "This is not the state of a drain. Pass result.state unchanged, or none to start again.",
  );
}

/** The same state, with a preflight due before the next batch: much may have changed while a drain stood still. */
export function withNewPreflight(saved: SavedState): SavedState {
  const state = openState(saved);
  return { ...state, descent: state.descent && { ...state.descent, version: undefined } };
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
    const root = parentRoot(slice.schema, keyValues(table, key));
    if (slice.state.parent === undefined) {
      await checkKey(engine.db, table, root.values);
      slice.state.leftovers = await foreseeLeftovers(engine.db, slice.schema.graph, root);
    }
    slice.state.parent ??= root.description;
    if (slice.state.parent === root.description) return drainSteps(slice, root, options);
    throw usageError(
      "invalid_state",
      `This state belongs to the drain of ${slice.state.parent}. Pass none to start again.`,
    );
  };

  try {
    return await runSlice(slice, { table: [parent.table] }, start);
  } catch (error) {
    if (!(error instanceof DrainError)) throw error;
    if (error.code === "not_found" && options.ifExists) return { status: "completed", ...slice.progress };
    const partialRows = halfEmptied(slice.checkpoint);
    if (partialRows.length > 0 && error.code !== "invalid_state")
      error.progress = progressOf(slice.progress, partialRows);
    throw error;
  }
}

/** The parent and all below it; then its links once more. */
function drainSteps(slice: Slice<DrainState>, root: Root, { keepParent }: DrainSliceOptions): Stepper {
  const { state } = slice;
  let { leftovers } = state;
  const beforeRootGoes = async (tx: Connection): Promise<void> => {
    leftovers = await planLeftovers(tx, slice.schema.graph, root);
  };
  const onDone = (): Report => {
    Object.assign(state, { descent: undefined, leftovers });
    return { isLast: leftovers.length === 0 };
  };
  let work: Stepper | undefined =
    state.descent && new Descent(slice, root, state.descent, { keepRoot: keepParent, beforeRootGoes, onDone });

  return {
    async step(): Promise<boolean> {
      if (state.descent) {
        if (await work?.step()) work = undefined;
      } else if (state.leftovers[0]) {
        work ??= leftoverSweep(slice, state.leftovers);
        if (await work.step()) {
          state.leftovers.shift();
          work = undefined;
        }
      }
      return !state.descent && state.leftovers.length === 0;
    },
  };
}
