import { createHash, hash } from "node:crypto";
import { createReadStream } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { z } from "zod";
import { messageOf } from "../../db/errors.ts";
import { type DrainError, usageError } from "../../errors.ts";
import { FORMAT, ROWS_A_RECORD, type Shape } from "../../rows/shape.ts";
import { MANIFEST } from "./folder.ts";

const KIND = "pg-drain archive";

const names = z.array(z.string());
const count = z.int().nonnegative();

const shapeSchema = z.object({
  format: z.int(),
  table: z.string(),
  label: z.string(),
  columns: names,
  oid: z.string().regex(/^\d+$/).optional(),
  types: names.optional(),
  numbers: z.array(z.int()).optional(),
  uniqueIndexes: names.optional(),
  update: z
    .object({ set: names, references: z.array(names), hasKey: z.boolean(), touched: names.optional() })
    .optional(),
});

/** What makes the lines of an export an archive again. */
const contentsSchema = z.object({
  /** The work, as `drain 17`, and its table or policy. */
  of: z.string(),
  subject: z.string(),
  policy: z.string().nullable(),
  keepSeconds: z.number(),
  unarchivedByTable: z.record(z.string(), z.number()),
  emptiedTables: names,
  lacks: names,
  shapes: z.array(shapeSchema),
  /** When each batch committed, from the first to the last. */
  batches: z.array(z.iso.datetime()),
  /** Each has the next `rows` lines of its file. `shape` and `batch` are positions in those lists. */
  records: z.array(z.object({ file: z.string(), shape: count, batch: count, rows: count.min(1).lt(ROWS_A_RECORD) })),
});

const manifestSchema = z.object({
  archive: contentsSchema,
  files: z.array(z.object({ name: z.string().regex(/^[^/\\]+\.jsonl$/), rows: count, sha256: z.string() })),
});

export type Contents = z.infer<typeof contentsSchema>;
export type Manifest = z.infer<typeof manifestSchema>;

const checksumOf = (contents: unknown): string => hash("sha256", JSON.stringify(contents) ?? "");

export function manifestFields(archive: Contents): object {
  return { format: KIND, version: FORMAT, sha256: checksumOf(archive), archive };
}

type Values = (string | null)[];

/** The parts of a line, each with its columns, in the order of a stored row's values. */
function fieldsOf({ columns, update }: Pick<Shape, "columns" | "update">): [string, readonly string[]][] {
  const all: [string, readonly string[] | undefined][] = [
    ["row", columns],
    ["set", update?.set],
    ["touched", update?.touched],
  ];
  return all.filter((field): field is [string, readonly string[]] => field[1] !== undefined);
}

export function lineFor(shape: Shape, values: Values): string {
  let position = 0;
  const fields = fieldsOf(shape).map(([field, columns]) => {
    const entries = columns.map((name) => [name, values[position++]]);
    return [field, Object.fromEntries(entries.filter(([name]) => name !== "ctid"))];
  });
  return JSON.stringify({ change: shape.update ? "update" : "delete", ...Object.fromEntries(fields) });
}

/** Throws if the line is no row of this shape. */
export function valuesIn(shape: Pick<Shape, "columns" | "update">, line: string): Values {
  const parsed = JSON.parse(line);
  const values = fieldsOf(shape).flatMap(([field, columns]) =>
    columns.map((name) => (name === "ctid" ? null : parsed[field][name])),
  );
  if (values.every((value) => value === null || typeof value === "string")) return values;
  throw new TypeError("a value is neither text nor null");
}

export function badFile(path: string, problem: string): DrainError {
  return usageError("invalid_export", `Cannot import ${path}: ${problem}`);
}

export const DAMAGED = "Get the folder from its storage again, or export it anew.";

async function parseManifest(folder: string): Promise<Manifest> {
  const path = join(folder, MANIFEST);
  const present = await readdir(folder).catch((error) => Promise.reject(badFile(folder, `${messageOf(error)}.`)));
  if (!present.includes(MANIFEST) && present.some((name) => name.endsWith(".jsonl"))) {
    const cause = "An export by pg-drain 0.2 has none, and lacks the types and the order of batches that import needs.";
    throw badFile(path, `there is no such file. ${cause} So does one that did not finish. Export the archive again.`);
  }
  const text = await readFile(path, "utf8").catch((error) => Promise.reject(badFile(path, `${messageOf(error)}.`)));
  let given: { format?: unknown; version?: unknown; sha256?: unknown; archive?: unknown } | null;
  try {
    given = JSON.parse(text);
  } catch {
    throw badFile(path, `it is not JSON. ${DAMAGED}`);
  }
  if (given?.format !== KIND)
    throw badFile(path, "it is not from pg-drain archive export. Name a folder which that wrote.");
  if (Number(given.version) > FORMAT) throw badFile(path, "a newer pg-drain wrote it. Upgrade.");
  const { data } = manifestSchema.safeParse(given);
  if (!data || given.sha256 !== checksumOf(given.archive)) throw badFile(path, `it has been changed. ${DAMAGED}`);
  return data;
}

/** Reads the manifest, and holds every file against it. */
export async function readManifest(folder: string): Promise<Manifest> {
  const manifest = await parseManifest(folder);
  const files = new Map(manifest.files.map((file) => [file.name, file]));
  for (const name of new Set(manifest.archive.records.map(({ file }) => file))) {
    const path = join(folder, name);
    if (!files.has(name)) throw badFile(join(folder, MANIFEST), `it has no checksum for ${name}. ${DAMAGED}`);
    const digest = createHash("sha256");
    await pipeline(createReadStream(path), digest).catch((error) =>
      Promise.reject(badFile(path, `${messageOf(error)}. ${DAMAGED}`)),
    );
    if (digest.digest("hex") !== files.get(name)?.sha256)
      throw badFile(path, `its checksum is not that in ${MANIFEST}. ${DAMAGED}`);
  }
  return manifest;
}
