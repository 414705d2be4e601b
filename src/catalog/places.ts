/** Columns of the table with this oid, however a setting has spelled them. Either may be `*`. */
export interface Place {
  readonly oid: string;
  readonly columns: readonly string[];
}

export function identify({ oid, columns }: Place): string {
  return JSON.stringify([oid, columns.toSorted()]);
}

export function isIgnored(ignored: readonly Place[], { oid, columns }: Place): boolean {
  return ignored.some(
    (each) =>
      ["*", oid].includes(each.oid) &&
      (each.columns.includes("*") || each.columns.every((column) => columns.includes(column))),
  );
}
