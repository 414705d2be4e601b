const UNITS = ["kB", "MB", "GB", "TB"];

/** An estimate, in the units of pg_size_pretty. */
export function roughSize(bytes: number): string {
  const power = Math.max(1, UNITS.findLastIndex((_, i) => bytes >= 1024 ** (i + 1)) + 1);
  const size = bytes / 1024 ** power;
  return `${size.toLocaleString("en-US", { maximumFractionDigits: size < 10 ? 1 : 0 })} ${UNITS[power - 1]}`;
}
