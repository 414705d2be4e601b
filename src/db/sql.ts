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

/** An interpolated `Sql` is spliced in; anything else becomes a parameter. */
export function sql(texts: TemplateStringsArray, ...values: unknown[]): Sql {
  return new Sql(texts, values);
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
