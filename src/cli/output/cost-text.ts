import type { Database } from "../../db/database.ts";
import { type Cost, estimateCost, type Work } from "../../drain/forecast/cost.ts";
import type { Counts } from "../../drain/types.ts";
import { roughSize } from "../../findings/bytes.ts";
import { findingsText, wrap } from "./findings-text.ts";
import { sections } from "./text.ts";

/** Less is not worth the lines. */
const NOTABLE_BYTES = 4 * 2 ** 20;

export function isNotable(cost: Cost | undefined): cost is Cost {
  return !!cost && Math.max(cost.walBytes, cost.reusableBytes) >= NOTABLE_BYTES;
}

export function costText({ walBytes, reusableBytes, maxWalBytes }: Cost, leastWalBytes = walBytes): string {
  const wal = `${walBytes > 2 * leastWalBytes ? `${roughSize(leastWalBytes)} to ` : ""}${roughSize(walBytes)}`;
  const disk = roughSize(Math.min(walBytes, maxWalBytes));
  const sentences = [
    `It would write about ${wal} of WAL, which can take ${disk} of disk meanwhile (max_wal_size is ${roughSize(maxWalBytes)}).`,
    "A replication slot or WAL archiving that lags keeps all of it.",
    reusableBytes > 0 && `After VACUUM, new rows can reuse about ${roughSize(reusableBytes)}.`,
  ];
  return wrap(sentences.filter(Boolean).join(" ")).join("\n");
}

/** For a question. Nothing has seen where the rows lie, so it gives the range from side by side to scattered. */
export async function costAhead(db: Database, work: Work, counts: Counts): Promise<string> {
  const { cost, findings } = await estimateCost(db, work, counts, { pagesPerRow: () => 1 });
  if (!isNotable(cost)) return "";
  const least = await estimateCost(db, work, counts, { pagesPerRow: () => 0 });
  const hint = "plan or --dry-run has more";
  return sections(
    costText(cost, least.cost?.walBytes),
    findingsText(findings, { stream: process.stderr, lines: 12, hint }),
  );
}
