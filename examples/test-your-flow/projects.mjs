import { enqueue } from "pg-drain";

/** The worker's configuration. `storage` is the application's file store. */
export function drainConfig(storage) {
  return {
    parents: { projects: { where: "deleted_at IS NOT NULL", delay: "7 days" } },
    hooks: { uploads: { columns: ["path"], afterDelete: (rows) => storage.remove(rows.map(({ path }) => path)) } },
  };
}

/** Gives the drain's id. */
export async function deleteProject(pool, id) {
  const tx = await pool.connect();
  try {
    await tx.query("BEGIN");
    await tx.query("UPDATE projects SET deleted_at = now() WHERE id = $1", [id]);
    const request = await enqueue(tx, { table: "projects", key: id });
    await tx.query("COMMIT");
    return request.id;
  } catch (error) {
    await tx.query("ROLLBACK");
    throw error;
  } finally {
    tx.release();
  }
}
