import type { Table } from "../catalog/types.ts";
import type { Policy } from "../config/schema.ts";
import { addCounts, addTallies } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import type { Work } from "../drain/forecast/cost.ts";
import { estimateCounts } from "../drain/forecast/estimate.ts";
import { tableSizes } from "../drain/forecast/planner.ts";
import type { Counts } from "../drain/types.ts";
import { partitionsToDrop } from "./partitions/find.ts";
import { type Expiries, findPolicy, resolveExpiries, roughCutoff } from "./policy.ts";
import { engineIn, faultOfSchema, policySchemas } from "./schemas.ts";
import { runWorkload } from "./workload.ts";

/** More would keep the question waiting. */
const MOST_SCHEMAS = 100;

type Foreseen = { readonly work: Work; readonly counts: Counts };

/** A run, as far as its cost goes. `dropped` are the partitions that it drops, with their rows. */
export function runAsWork(
  { archive, vacuum }: Policy,
  all: Expiries,
  { tables, rows }: { tables: readonly Table[]; rows: number },
): Work {
  return {
    graphs: all.map(({ schema }) => schema.graph),
    isArchived: archive !== undefined,
    isVacuumed: vacuum,
    timeColumn: all[0].expiry.time?.column?.name,
    dropped: { tables, rowsByTable: { [all[0].expiry.source.table.label]: rows } },
  };
}

/** What a run would do, from samples: a question cannot wait for a dry run. A schema that does not fit adds nothing. */
export async function foreseeWork(engine: Engine, name: string): Promise<Foreseen | undefined> {
  const schemas = await policySchemas(engine, name);
  if (!schemas) return foreseeInSchema(engine, name);
  if (schemas.length > MOST_SCHEMAS) return undefined;
  const parts: (Foreseen | undefined)[] = [];
  for (const schema of schemas)
    await foreseeInSchema(engineIn(engine, { policy: name, schema }), name).then(
      (part) => parts.push(part),
      faultOfSchema,
    );
  if (!parts[0] || !parts.every((part) => part !== undefined)) return undefined;
  const dropped = {
    tables: parts.flatMap(({ work }) => work.dropped?.tables ?? []),
    rowsByTable: addTallies(...parts.map(({ work }) => work.dropped?.rowsByTable ?? {})),
  };
  const work = { ...parts[0].work, graphs: parts.flatMap(({ work }) => work.graphs), dropped };
  return { work, counts: addCounts(...parts.map(({ counts }) => counts)) };
}

async function foreseeInSchema(engine: Engine, name: string): Promise<Foreseen | undefined> {
  const policy = findPolicy(engine.config, name);
  const all = await resolveExpiries(engine, name);
  const { source } = all[0].expiry;
  const cutoff = roughCutoff(policy);
  const counts = await estimateCounts(engine.db, runWorkload(engine, name, cutoff), source.table);
  const dropped = await engine.db.readAtLength(async (tx) => {
    const partitions = policy.dropPartitions ? await partitionsToDrop(tx, all[0], { cutoff }) : [];
    const tables = partitions.flatMap(({ table }) => table ?? []);
    const leaves = source.physicalTables.filter((leaf) =>
      tables.some((table) => table === leaf || leaf.partitionOf.includes(table)),
    );
    const sizes = await tableSizes(tx, leaves);
    return { tables, rows: [...sizes.values()].reduce((sum, rows) => sum + rows, 0) };
  });
  return counts && { work: runAsWork(policy, all, dropped), counts };
}
