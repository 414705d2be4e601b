import type { Graph } from "../../catalog/graph.ts";
import type { Connection } from "../../db/connection.ts";
import type { AncestorPath } from "../batch/anchor.ts";
import type { Capture } from "../batch/capture.ts";
import type { Batch, Executed } from "../batch/types.ts";

export interface OpenBatch extends Batch {
  /** Takes a copy of every row before it changes. */
  readonly capture?: Capture;
}

/** One way to change a batch's rows. */
export type Executor = (tx: Connection, graph: Graph, batch: OpenBatch, path?: AncestorPath) => Promise<Executed>;
