import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { parentCandidates, retentionCandidates } from "../../catalog/candidates.ts";
import { findConfigFile } from "../../config/load.ts";
import { parseConfig } from "../../config/schema.ts";
import type { Connection } from "../../db/connection.ts";
import { Engine } from "../../drain/engine.ts";
import { usageError } from "../../errors.ts";
import type { SuggestedSetting, Suggestion } from "../../plan/entries.ts";
import { makePlan } from "../../plan/plan.ts";
import { entryLine, literal } from "../output/config-text.ts";
import type { Session } from "../session.ts";

const FILE = "pg-drain.config.mjs";

export async function init(session: Session, table: string | undefined): Promise<void> {
  const file = session.namedConfigFile ?? FILE;
  if (!file.endsWith(".mjs"))
    throw usageError("invalid_usage", `init writes JavaScript. Give ${file} the ending .mjs.`);
  const existing = session.namedConfigFile ? existsSync(file) && file : findConfigFile();
  if (existing)
    throw usageError(
      "config_exists",
      `${existing} exists already. Move it away to start afresh, or name a new file with --config.`,
    );
  const engine = new Engine(session.pool(), parseConfig({}));
  const schema = table === undefined ? undefined : await engine.schema({ table: [table] });
  const plan = schema && (await makePlan(engine, schema, {}, {}));
  const parent = schema?.graph.root.table.settingName;
  const entries = plan ? [...plan.suggestions, ...plan.choices] : [];
  const text = await engine.db.readAtLength((tx) => startingConfig(tx, parent, entries));
  await writeFile(file, text, { flag: "wx" }).catch((error) => {
    throw usageError("invalid_usage", `Cannot write ${file}: ${error.message}. Name another file with --config.`);
  });
  session.print(
    { file, suggestedConfig: plan?.suggestedConfig },
    `Wrote ${file}. It deletes nothing until you uncomment an entry; then check it with: pg-drain doctor`,
  );
}

async function startingConfig(
  tx: Connection,
  parent: string | undefined,
  suggestions: readonly Suggestion[],
): Promise<string> {
  await tx.script("SET LOCAL enable_seqscan = on");
  const parents =
    parent !== undefined
      ? [`${literal(parent)}: {},`]
      : (await parentCandidates(tx)).map(
          ({ name, tablesBelow }) => `${literal(name)}: {}, // tables below it: ${tablesBelow}`,
        );
  const policies = (await retentionCandidates(tx)).map(({ name, column, needsZone }, i) => {
    const time = `column: ${literal(column)}${needsZone ? ', columnZone: "UTC"' : ""}`;
    return `old_${/^\w+$/.test(name) ? name : `rows_${i + 1}`}: { table: ${literal(name)}, ${time}, olderThan: "365 days" },`;
  });
  const commented = (lines: string[]): string => lines.map((line) => `\n    // ${line}`).join("");
  const list = (name: SuggestedSetting): string => {
    const lines = suggestions.filter(({ setting }) => setting === name).map(entryLine);
    return lines.length > 0 ? `${name}: [${commented(lines)}\n  ],` : `${name}: [],`;
  };

  return `// As written, this deletes nothing. After each change, run: pg-drain doctor

/** @type {import("pg-drain").Config} */
export default {
  // The tables whose rows the queue may drain. See what lies below one with: pg-drain plan <table>
  // An entry can hold a guard and a grace period: { where: "pending_delete", delay: "7 days" }
  parents: {${commented(parents)}
  },

  // Foreign keys to treat as CASCADE, such as "runs.experiment_id".
  ${list("follow")}

  // Foreign keys whose rows stay, set to NULL, such as "posts.author_id".
  ${list("detach")}

  // References without a foreign key, such as { from: "uploads.owner_id", to: "issues.id", where: "owner_type = 'Issue'" }.
  ${list("links")}

  // DELETE triggers that you have read and found safe to fire in batches, such as "notes.audit_notes".
  ${list("allowTriggers")}

  // Try a policy with: pg-drain retention run <name> --dry-run
  // It runs only on request until it has a cron line, such as schedule: "0 3 * * *".
  retention: {${commented(policies)}
  },
};
`;
}
