/** What the query of a connection URL says. Of two values for one name the last counts, as in pg and psql. */
export function urlParameters(url: string | undefined): Map<string, string> {
  return new Map(new URLSearchParams(/\?([^#]*)/.exec(url ?? "")?.[1]));
}

/** The rest is left as it was written, since pg mends some URLs that a parser would reject. */
export function withoutParameters(url: string, names: readonly string[]): string {
  const isKept = (pair: string): boolean => !names.some((name) => new URLSearchParams(pair).has(name));
  return url.replace(/\?([^#]*)/, (_, query: string) => `?${query.split("&").filter(isKept).join("&")}`);
}
