export interface Named {
  readonly kind: "relation" | "function";
  readonly schema: string | undefined;
  readonly name: string;
}

const PART = String.raw`(?:"(?:[^"]|"")+"|[\p{L}_][\p{L}\p{N}_$]*)`;
const NAME = String.raw`(?:(${PART})\s*\.\s*)?(${PART})`;

const COMMENT = /('(?:[^']|'')*')|--.*|\/\*[\s\S]*?\*\//g;
const FROM_CLAUSE =
  /(?<!\bdistinct\s+)\b(?:from|join)\b(?:(?!\b(?:select|from|where|group|order|into|loop|then)\b)[^;])*/gi;
const FROM_ITEM = new RegExp(String.raw`(?:\b(?:from|join)\b|,)[\s(]*(?:only\s+)?${NAME}`, "giu");
const CALL = new RegExp(String.raw`${NAME}\s*\(`, "gu");

function unquoted(part: string): string {
  return part.startsWith('"') ? part.slice(1, -1).replaceAll('""', '"') : part.toLowerCase();
}

/** The words in a function's text that stand where a table or a function would. The catalog says which are one. */
export function namesIn(source: string): Named[] {
  const text = source.replace(COMMENT, (_, literal) => literal ?? " ");
  const find = (kind: Named["kind"], within: string, pattern: RegExp): Named[] =>
    [...within.matchAll(pattern)].map(([, schema, name = ""]) => ({
      kind,
      schema: schema && unquoted(schema),
      name: unquoted(name),
    }));
  return [
    ...(text.match(FROM_CLAUSE) ?? []).flatMap((clause) => find("relation", clause, FROM_ITEM)),
    ...find("function", text, CALL),
  ];
}
