import type { Graph } from "../../catalog/graph.ts";
import type { Schema } from "../../catalog/load.ts";
import type { ForeignKey } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { raw, type Sql } from "../../db/sql.ts";
import { goes, levelQuery, mustList, type Step, stepsDown } from "../../rows/level-query.ts";
import { atRows, byTable, isInSets, type Row } from "../../rows/row.ts";
import { inTable, tablesOf } from "../../rows/select.ts";
import { type Blocker, Walk } from "../../rows/walk.ts";
import { updateStatement } from "../../rows/write.ts";
import type { AncestorPath } from "../batch/anchor.ts";
import { Rollback } from "../batch/rollback.ts";
import type { Batch, Executed, Executor } from "../batch/types.ts";
import { stepsOf, tooHeavy } from "../count.ts";
import { type Role, SetPlan, type Write } from "./set-plan.ts";
import { WayUp } from "./way-up.ts";

/** Goes down level by level, locking what it finds, and then deletes on the way up. */
export const bySets: Executor = setsExecutor(false);

/** The same with the server's foreign key triggers off, so that a foreign key costs one statement and not one a row. */
export const bySetsAsReplica: Executor = setsExecutor(true);

function setsExecutor(isFast: boolean): Executor {
  return {
    async run(tx, schema, batch, path): Promise<Executed> {
      const plan = new SetPlan(schema.graph, batch, isFast);
      const repeats = ({ role }: ForeignKey): boolean => role === "cascade" || (!!path && role === "protect");
      const walk = new Walk(tx, schema.graph, {
        limit: batch.limits.rows,
        repeats,
        manner: (step) => plan.manner(step),
      });
      const wayUp = new WayUp(tx, schema.graph, batch, plan, walk);
      if (isFast) wayUp.actAs("replica");
      const adopt = async (strangers: readonly Blocker[]): Promise<Row[]> => {
        // A row that goes only by cascade cannot go ahead of the one that it protects.
        if (!path?.takesRoot && strangers.some((each) => plan.protectsUntilCascade(each))) throw new Rollback("waits");
        // Triggers are rehearsed on the way, and must fire.
        wayUp.actAs("origin");
        const adopted = (await path?.adopt(tx, strangers)) ?? [];
        if (isFast) wayUp.actAs("replica");
        return adopted;
      };
      await goDown(tx, schema, walk.start(stepsOf(batch.changes)), path, adopt);
      await batch.capture?.copy(tx, walk, (step) => plan.manner(step).action === "DELETE");
      const executed = await wayUp.run();
      await batch.capture?.review(tx);
      return executed;
    },
    explain: ({ graph }, batch) => explain(graph, batch, new SetPlan(graph, batch, isFast)),
  };
}

async function goDown(
  tx: Connection,
  { graph }: Schema,
  walk: Walk,
  path: AncestorPath | undefined,
  adopt: (strangers: readonly Blocker[]) => Promise<Row[]>,
): Promise<void> {
  for (let heard = 0; ; ) {
    if (!(await walk.toEnd())) throw await tooHeavy(tx, graph, walk);
    const { blockers } = walk;
    const strangers = blockers.slice(heard).filter(({ row }) => !walk.has(row));
    heard = blockers.length;
    // A sweep has had no preflight, so it takes a closer look at whatever the server might refuse.
    if (!path && (walk.dependsOnOrder || strangers.some(({ foreignKey }) => foreignKey.role === "protect")))
      throw new Rollback("violation");
    const adopted = path && strangers.length > 0 ? await adopt(strangers) : [];
    if (adopted.length === 0) break;
    walk.start([...byTable(adopted)].map(([physical, rows]) => ({ rows: inTable(physical, atRows(rows)) })));
  }
  if (path && !path.takesRoot && path.roots.some((root) => walk.has(root))) throw new Rollback("waits");
}

/** As if each foreign key below had rows. */
function explain(graph: Graph, { changes, limits }: Batch, plan: SetPlan): Sql[] {
  const own = stepsOf(changes);
  const below = own.flatMap(({ rows, foreignKey }) =>
    foreignKey?.role === "clear" ? [] : tablesOf(rows).map((physical) => graph.below(physical)),
  );
  const arraysFor = ({ pairs }: ForeignKey): Sql[] =>
    pairs.map((_, i) => raw(`current_setting('pgdrain.keys_${i + 1}')`));
  const steps = [...new Set(below.flatMap(({ foreignKeys }) => foreignKeys))].flatMap((foreignKey) =>
    stepsDown(foreignKey, arraysFor(foreignKey)),
  );
  const query = (step: Step): Sql =>
    levelQuery(graph, step, { limit: limits.rows, lists: mustList(graph, step), ...plan.manner(step) })[0];
  const locked = new Set(
    [...own, ...steps].flatMap((step) =>
      goes(step) && plan.manner(step).action !== "DELETE" ? tablesOf(step.rows) : [],
    ),
  );
  const updates = steps.filter(({ foreignKey }) => foreignKey?.setColumns.length);
  const writes = graph.groups.flatMap((group) => {
    const tables = group.filter((physical) => locked.has(physical));
    const going = tables
      .filter((physical) => !plan.isLeftToCascade(physical, new Set()))
      .map((physical) => inTable(physical, isInSets(physical, [])));
    const detaches = plan
      .detaches(going, tables, updates)
      .map(({ rows, foreignKey }): Write => ({ role: "origin", statement: updateStatement(rows, [foreignKey]) }));
    return [...detaches, ...plan.writes(going, tables, updates)];
  });
  const actAs = (role: Role): Sql[] => (plan.isFast ? [raw(`SET LOCAL session_replication_role = ${role}`)] : []);
  return [
    ...actAs("replica"),
    ...[...own, ...steps].map(query),
    ...writes.flatMap(({ role, statement }) => [...actAs(role), statement]),
    ...actAs("origin"),
    ...own.flatMap(({ rows, foreignKey }) =>
      foreignKey?.setColumns.length ? [updateStatement(rows, [foreignKey])] : [],
    ),
  ];
}
