import { createHmac } from "node:crypto";
import { z } from "zod";
import { usageError } from "../errors.ts";
import { installation } from "./schema.ts";
import type { Store } from "./store.ts";

const DEFAULT_PAGE_SIZE = 100;
const LARGEST_PAGE_SIZE = 1_000;

export interface PageRequest {
  readonly maxResults?: string;
  readonly pageToken?: string;
}

export interface Page<Item> {
  readonly items: Item[];
  readonly nextPageToken: string | null;
}

const pageSize = z
  .string()
  .regex(/^\d+$/)
  .transform(Number)
  .refine((size) => size >= 1);

/**
 * One keyset page. `read` gives up to `limit` items after a position. A token is signed together with the name of
 * its list, so it holds no position that we did not issue for that list.
 */
export async function readPage<Item>(
  store: Store,
  list: string,
  { maxResults = String(DEFAULT_PAGE_SIZE), pageToken }: PageRequest,
  read: (after: string | undefined, limit: number) => Promise<Item[]>,
  positionOf: (item: Item) => string,
): Promise<Page<Item>> {
  const wanted = pageSize.safeParse(maxResults);
  if (!wanted.success) throw usageError("invalid_parameter", "The page size must be a whole number, 1 or more.");
  const size = Math.min(wanted.data, LARGEST_PAGE_SIZE);

  const [{ secret = "" } = {}] = await store.select().from(installation);
  const tokenFor = (position: string): string => {
    const signature = createHmac("sha256", secret)
      .update(JSON.stringify([list, position]))
      .digest("base64url");
    return `${Buffer.from(position).toString("base64url")}.${signature.slice(0, 22)}`;
  };
  const after = pageToken ? Buffer.from(pageToken.split(".")[0] as string, "base64url").toString() : undefined;
  if (after !== undefined && tokenFor(after) !== pageToken) {
    throw usageError("invalid_parameter", "This page token was not issued for this list. Leave it out to start again.");
  }

  const items = await read(after, size + 1);
  const last = items.length > size ? items[size - 1] : undefined;
  return { items: items.slice(0, size), nextPageToken: last === undefined ? null : tokenFor(positionOf(last)) };
}

/** A page as the API and --json give it. */
export function pageBody<Item>(
  name: string,
  { items, nextPageToken }: Page<Item>,
): Record<string, Item[] | string | null> {
  return { [name]: items, next_page_token: nextPageToken };
}
