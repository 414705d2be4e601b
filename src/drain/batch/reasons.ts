/** Each completes "the batch was rolled back because …". What follows is in ../decide.ts. */
export const REASONS = {
  too_many_rows: "more rows lie below its rows than a batch may take",
  too_many_bytes: "its hooks would get more than 8 MiB of values",
  needs_parent: "its rows can go only with the parent, which their cascade reaches or whose guard needs them",
  wrong_order: "a constraint objected to the order in which its rows went",
  overflow: "it changed more rows than batchSize",
  bypassed: "a trigger took rows past a hook, the archive or protect",
  timeout: "it ran out of time",
  slow_row: "it ran out of time, with too few rows to split",
  own_ddl: "its own triggers or hooks changed the schema",
  fast_cascade: "the server objected while fastCascade had its foreign key triggers off",
  parent_locked: "another session holds the parent",
  path_locked: "another session holds a row that is being emptied",
  row_locked: "another session holds its only row",
  locked: "another session holds one of its rows or of those below, or changed it",
  cascade_only: "a trigger lets the row go only by cascade",
  rejected: "the server or a trigger objected",
  protected: "a row that stays, or protect, keeps one of its rows",
  strayed: "the row that is being emptied no longer lies below the parent",
} as const;
export type Reason = keyof typeof REASONS;

export const LOCK_CONFLICTS: readonly Reason[] = ["parent_locked", "path_locked", "row_locked", "locked"];
