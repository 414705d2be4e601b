import type { Connection } from "../../db/connection.ts";
import { errorsAmong, type Finding } from "../../errors.ts";
import { canReadRows, Preflight, type PreflightState } from "../../preflight/preflight.ts";
import { rejectedDelete } from "../../preflight/probe.ts";
import { findRoot, type Root, refusalOf, requireRoot } from "../../rows/root.ts";
import type { Miss } from "../batch/miss.ts";
import type { Slice } from "../slice.ts";
import type { DescentState } from "./state.ts";

/** `drained`: the root has gone whole. `cleared`: it may be split. */
type Outcome = "drained" | "cleared" | "pending";

/** What comes before the first split. A root that fits is one native DELETE, and any other must pass the preflight. */
export class Opening {
  readonly #slice: Slice;
  readonly #root: Root;
  readonly #state: DescentState;
  #preflight: Preflight | undefined;

  constructor(slice: Slice, root: Root, state: DescentState) {
    this.#slice = slice;
    this.#root = root;
    this.#state = state;
  }

  /** Throws a refusal. `deleteWhole` is absent where a native DELETE would not do. */
  async step(deleteWhole?: () => Promise<Miss | undefined>): Promise<Outcome> {
    if (this.#state.preflight) return this.#continuePreflight(this.#state.preflight);
    const miss = await deleteWhole?.();
    if (deleteWhole && !miss) return "drained";
    await (miss?.reason === "locked" ? this.#slice.waitForLock() : this.#startPreflight(miss));
    return "pending";
  }

  async #startPreflight(miss: Miss | undefined): Promise<void> {
    if (miss?.reason === "violation" || miss?.reason === "rejected") this.#state.rejection = miss.message;
    const findings = await this.#slice.schemaFindings();
    if (!canReadRows(findings)) throw refusalOf(this.#root, findings);
    await this.#slice.engine.db.read((tx) => this.#requireRoot(tx), "READ COMMITTED");
    this.#state.preflight = { findings: [], census: {} };
  }

  /** Before it refuses, it waits for any transaction that is making the guard true: its request has joined this drain. */
  async #requireRoot(tx: Connection): Promise<void> {
    const { isAllowed } = await findRoot(tx, this.#root);
    await requireRoot(tx, this.#root, isAllowed ? undefined : "FOR SHARE");
  }

  async #continuePreflight(state: PreflightState): Promise<Outcome> {
    const { engine, schema } = this.#slice;
    this.#preflight ??= new Preflight(engine.db, schema, this.#root, state);
    if (!(await this.#preflight.step())) return "pending";
    const findings = [...this.#withRejection(state.findings), ...(await this.#slice.schemaFindings())];
    if (errorsAmong(findings).length > 0) throw refusalOf(this.#root, findings);
    this.#state.preflight = undefined;
    return "cleared";
  }

  /** The server's word on a root that fitted stands, also where the preflight cannot explain it. */
  #withRejection(findings: Finding[]): Finding[] {
    const { rejection } = this.#state;
    return rejection && errorsAmong(findings).length === 0 ? [...findings, rejectedDelete(rejection)] : findings;
  }
}
