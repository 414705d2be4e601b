import { errorsAmong, type Finding } from "../../errors.ts";
import { finding } from "../../findings/catalogue.ts";
import { Preflight } from "../../preflight/preflight.ts";
import { canReadRows } from "../../preflight/schema-findings.ts";
import { type PreflightState, startPreflight } from "../../preflight/state.ts";
import { findRoot, type Root, refusalOf, requireRoot } from "../../rows/root.ts";
import type { RowKey } from "../../rows/row.ts";
import { rowByKey, tablesOf } from "../../rows/select.ts";
import { attempt, USUAL_CARE } from "../attempt.ts";
import { Rollback } from "../batch/rollback.ts";
import { decide, MOST_TRIES } from "../decide.ts";
import type { Slice } from "../slice.ts";
import { Chain } from "./chain.ts";
import type { DescentState } from "./state.ts";

/** `drained`: the root has gone whole. `cleared`: it may be split. */
type Outcome = "drained" | "cleared" | "pending";
type DeleteWhole = () => Promise<Rollback | undefined>;

/** What comes before the first split. A root that fits is one native DELETE, and any other must pass the preflight. */
export class Opening {
  /** A native DELETE has been tried in vain. */
  hasTriedWhole = false;
  readonly #slice: Slice;
  readonly #root: Root;
  readonly #state: DescentState;
  #preflight: Preflight | undefined;

  constructor(slice: Slice, root: Root, state: DescentState) {
    this.#slice = slice;
    this.#root = root;
    this.#state = state;
  }

  /** Throws a refusal. `deleteWhole` is absent for a root that is to stay. */
  async step(deleteWhole?: DeleteWhole): Promise<Outcome> {
    const { graph, isFast } = this.#slice.schema;
    // An archive needs the rows, as a hook does.
    const isNative = !this.#slice.archiveId && tablesOf(this.#root).every((physical) => graph.serverCascades(physical));
    // The server's cascade would miss rows there, and only the preflight refuses that.
    const missesRows = graph.foreignKeys.some(({ child }) => child.table.hasPendingDetach);
    const native = isNative && !missesRows ? deleteWhole : undefined;
    const { preflight } = this.#state;
    const first = !preflight && !isFast && (await this.#tryWhole(native, true));
    if (first) return first;

    const findings = await (preflight ? this.#continuePreflight(preflight) : this.#startPreflight());
    if (!findings) return "pending";
    const errors = errorsAmong(findings);
    if (errors.length === 0) return "cleared";
    // With fastCascade a native DELETE is the slow way, and is only for a root that batches would refuse.
    const last =
      isFast && errors.every(({ code }) => code !== "fast_cascade_denied") && (await this.#tryWhole(native, false));
    if (last) return last;
    throw refusalOf(this.#root, findings);
  }

  /** Gives nothing if the root does not go so. A locked row is waited for, unless splitting, which needs fewer locks at once, may get past it. */
  async #tryWhole(native: DeleteWhole | undefined, maySplit: boolean): Promise<Outcome | undefined> {
    if (!native) return undefined;
    const rollback = await native();
    if (!rollback) return "drained";
    const state = this.#state;
    const place = new Chain(state).placeOf(rollback, "whole parent", state.pace);
    const isSplittable =
      maySplit && place.conflicts >= MOST_TRIES && errorsAmong(await this.#slice.schemaFindings()).length === 0;
    const decision = decide(rollback, isSplittable ? place : { ...place, conflicts: 0 });
    if (decision === "wait") return this.#slice.waitForLock().then(() => "pending");
    state.pace = decision === "retry" ? rollback.remedied(state.pace) : undefined;
    if (decision === "retry") return "pending";

    if (rollback.is("wrong_order", "rejected")) state.rejection = rollback.message;
    this.hasTriedWhole = true;
    return undefined;
  }

  /** Gives the findings if they keep it from starting. */
  async #startPreflight(): Promise<Finding[] | undefined> {
    // The schema may be that of an earlier drain, and a warning has no batch to find it out of date.
    await this.#slice.requireCurrentSchema();
    const findings = await this.#slice.schemaFindings();
    this.#slice.notice(...findings);
    if (!canReadRows(findings)) return findings;
    await this.#slice.engine.db.read(async (tx) => {
      // Before it refuses, it waits for any transaction that is making the guard true: its request has joined this drain.
      const found = await findRoot(tx, this.#root);
      requireRoot(this.#root, found.isAllowed ? found : await findRoot(tx, this.#root, "FOR SHARE"));
    }, "READ COMMITTED");
    this.#state.preflight = startPreflight();
    return undefined;
  }

  /** Gives the findings once it has ended. */
  async #continuePreflight(state: PreflightState): Promise<Finding[] | undefined> {
    const { engine, schema } = this.#slice;
    this.#slice.activity = "its preflight is reading the rows below the parent";
    this.#preflight ??= new Preflight(engine.db, schema, this.#root, state, (row) => this.#goesAfterWork(row));
    if (!(await this.#preflight.step())) return undefined;
    const findings = [...this.#withRejection(state.findings), ...(await this.#slice.schemaFindings())];
    const { guarded, cascadeOnly, released } = state.guards;
    this.#preflight = undefined;
    Object.assign(this.#state, { preflight: undefined, guarded, cascadeOnly, released });
    return findings;
  }

  async #goesAfterWork(row: RowKey): Promise<boolean | undefined> {
    const changes = [{ rows: rowByKey(this.#slice.schema.graph, row), action: "delete" as const }];
    const outcome = await attempt(this.#slice, { changes, isRehearsal: true }, USUAL_CARE, undefined, () => undefined);
    if (!(outcome instanceof Rollback)) return true;
    return outcome.details.culprit ? false : undefined;
  }

  /** The server's word on a root that fitted stands, also where the preflight cannot explain it. */
  #withRejection(findings: Finding[]): Finding[] {
    const { rejection } = this.#state;
    return rejection && errorsAmong(findings).length === 0
      ? [...findings, finding("delete_rejected", { cause: rejection })]
      : findings;
  }
}
