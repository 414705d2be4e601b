import type { Schema } from "../../catalog/load.ts";
import { KeyRanges as ListedRanges } from "../lists/key-range.ts";
import { type BulkJob, listedBy } from "./job.ts";

export type { BulkJob };

export class KeyRanges extends ListedRanges {
  constructor(schema: Schema, job: BulkJob) {
    super(listedBy(schema, job));
  }
}
