import type pg from "pg";
import type { Row, World } from "./world.ts";

/**
 * `report` and `report_all` send a notification for each row. Like a row in a log table it is undone with its
 * transaction or savepoint, but it does not count toward batchSize. The number keeps a repeat from being merged.
 */
export const TRIGGER_FUNCTIONS = `
  CREATE SEQUENCE reports;
  CREATE FUNCTION report() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM pg_notify('deleted', format('%s %s #%s', TG_ARGV[0], OLD.id, nextval('public.reports'))); RETURN OLD;
  END $$;
  CREATE FUNCTION report_all() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM pg_notify('deleted', format('%s %s #%s', TG_ARGV[0], id, nextval('public.reports'))) FROM gone; RETURN NULL;
  END $$;
  CREATE FUNCTION require() RETURNS trigger LANGUAGE plpgsql AS $$ DECLARE holds boolean; BEGIN
    EXECUTE 'SELECT ' || TG_ARGV[0] INTO holds USING OLD;
    IF NOT holds THEN RAISE 'This row goes only with its owner'; END IF; RETURN OLD;
  END $$`;

const REPORTERS = {
  "before row": (table: string) => `BEFORE DELETE ON ${table} FOR EACH ROW EXECUTE FUNCTION report`,
  "after row": (table: string) => `AFTER DELETE ON ${table} FOR EACH ROW EXECUTE FUNCTION report`,
  statement: (table: string) =>
    `AFTER DELETE ON ${table} REFERENCING OLD TABLE AS gone FOR EACH STATEMENT EXECUTE FUNCTION report_all`,
};

/** The guards let every cascade through. The twin has them too, and would show it if one did not. */
export function triggerScripts({ tables, keys }: World, schema: string) {
  return tables.flatMap(({ reporter, guard }, number) => {
    const table = `${schema}.t${number}`;
    const scripts: string[] = [];
    const add = (name: string, definition: string, isAlways: boolean) => {
      scripts.push(`CREATE TRIGGER ${name} ${definition}`);
      if (isAlways) scripts.push(`ALTER TABLE ${table} ENABLE ALWAYS TRIGGER ${name}`);
    };
    if (reporter && schema === "ours")
      add("reporter", `${REPORTERS[reporter.fires](table)}('t${number}')`, reporter.isAlways);
    if (guard) {
      const anOwnerHasGone = keys
        .filter((key) => key.child === number && key.cascades)
        .map(({ number: key, parent }) => {
          const value = `($1).k${key}`;
          return `${value} IS NOT NULL AND NOT EXISTS (SELECT FROM ${schema}.t${parent} WHERE id = ${value})`;
        });
      const condition = guard.kind === "depth" ? "pg_trigger_depth() > 1" : anOwnerHasGone.join(" OR ");
      // An AFTER trigger cannot go by the depth: those of a cascade fire at depth 1 as well.
      const definition = `${guard.kind === "owner, after" ? "AFTER" : "BEFORE"} DELETE ON ${table} FOR EACH ROW
        WHEN (OLD.id % ${guard.every} = 0) EXECUTE FUNCTION require('${condition}')`;
      add("only_by_cascade", definition, guard.isAlways);
    }
    return scripts;
  });
}

/**
 * Whether a table with a doomed row that goes only by cascade has a shape that docs/reference/limits.md rules out: it is in a cycle of
 * cascades, or a row of it or of a table below it points at a doomed row by a key that could fail.
 */
export function guardedRowsBlock({ tables, keys, rows, roots, doomedBy }: World) {
  const doomed = doomedBy(roots);
  const isGuarded = ({ table, id }: Row) => id % (tables[table].guard?.every ?? Number.NaN) === 0;
  const canFail = (key: World["keys"][number]) =>
    !key.cascades && (key.action !== "SET NULL" || key.notNull || key.withTenant || tables[key.child].needsReference);
  const blocking = keys.filter(
    (key) => canFail(key) && rows[key.child].some((row) => doomed.has(row.targets.get(key.number) as Row)),
  );
  return [...doomed.keys()].filter(isGuarded).some(({ table }) => {
    const childrenOf = (parent: number) => keys.filter((key) => key.cascades && key.parent === parent);
    const below = new Set(childrenOf(table).map(({ child }) => child));
    for (const each of below) for (const { child } of childrenOf(each)) below.add(child);
    return below.has(table) || blocking.some(({ child }) => child === table || below.has(child));
  });
}

export function acceptedTriggers({ tables }: World) {
  return tables.flatMap(({ reporter, guard }, number) => [
    ...(reporter ? [`ours.t${number}.reporter`] : []),
    ...(guard ? [`ours.t${number}.only_by_cascade`] : []),
  ]);
}

/** Gives a function that takes the names of the rows reported since it was last called. */
export async function listenForReports(client: pg.Client) {
  const names: string[] = [];
  let onEnd = () => {};
  client.on("notification", ({ payload }) => (payload ? names.push(payload.split(" #")[0]) : onEnd()));
  await client.query("LISTEN deleted");
  return async () => {
    // Notifications arrive in the order of their commits, so this empty one is the last.
    const ended = Promise.withResolvers<void>();
    onEnd = ended.resolve;
    await Promise.all([ended.promise, client.query("NOTIFY deleted")]);
    return names.splice(0).sort();
  };
}
