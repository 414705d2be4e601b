/** SQL text with its values kept apart: `texts` surround `values`. */
export class Sql {
  readonly texts: readonly string[];
  readonly values: readonly unknown[];

  constructor(texts: readonly string[], values: readonly unknown[]) {
    this.texts = texts;
    this.values = values;
  }

  toQuery(): { text: string; values: unknown[] } {
    const values: unknown[] = [];
    const render = (value: unknown): string =>
      value instanceof Sql
        ? value.texts.reduce((text, next, i) => text + render(value.values[i - 1]) + next)
        : `$${values.push(value)}`;
    return { text: render(this), values };
  }
}

/** A statement that a `Connection` sends under the settings for the catalog. */
export class CatalogSql extends Sql {}

/** An interpolated `Sql` is spliced in; anything else becomes a parameter. */
export function sql(texts: TemplateStringsArray, ...values: unknown[]): Sql {
  return new Sql(texts, values);
}

/**
 * As `sql`, for a whole statement that reads the catalog and has none of the user's SQL. Only pg_catalog is on its search
 * path, so nothing can stand in for the server's own tables, functions and operators. A name in it needs its schema.
 */
export function catalog(texts: TemplateStringsArray, ...values: unknown[]): Sql {
  return new CatalogSql(texts, values);
}

/** For text that is already SQL: from the catalog or the configuration, never from a key. */
export function raw(text: string): Sql {
  return new Sql([text], []);
}

export function join(parts: readonly Sql[], separator: string): Sql {
  return new Sql(["", ...parts.map((_, i) => (i < parts.length - 1 ? separator : ""))], parts);
}

/** A configured `where`. The line break ends a comment that it may close with. */
export function condition(where: string | undefined): Sql {
  return raw(where === undefined ? "true" : `(${where}${where.includes("--") ? "\n" : ""})`);
}
