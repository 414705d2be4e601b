export interface Estimate {
  /** All the rows that the work changes, those done included. */
  readonly rows: number;
  /** The planner's first figure for each set of rows that was too large to count. An ANALYZE changes later ones. */
  readonly planned: Record<string, number>;
}
