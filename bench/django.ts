import { execFileSync, spawnSync } from "node:child_process";
import { join } from "node:path";
import type { Method } from "./methods.ts";

const PYTHON = process.env.DJANGO_PYTHON ?? "/usr/bin/python3";

/** Only for the three levels. It is timed from inside, without Python's start. */
export const django: Method = {
  title: "Django's `delete()`",
  prepare: async () => async () =>
    JSON.parse(execFileSync(PYTHON, ["-B", join(import.meta.dirname, "django_delete.py")], { encoding: "utf8" })),
  lacks: () =>
    spawnSync(PYTHON, ["-c", "import django.db.backends.postgresql.base"]).status === 0
      ? undefined
      : "Django with a PostgreSQL driver (DJANGO_PYTHON names the interpreter)",
};
