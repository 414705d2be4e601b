import pg from "pg";
import { raw } from "../db/sql.ts";
import { DrainError, errorsAmong, type Finding, refusal } from "../errors.ts";
import { diagnose, grantStatements, requireSound } from "../worker/doctor.ts";
import { EXIT_CODES, reportError } from "./exit.ts";
import { findingsText, sections } from "./format.ts";
import { type Cli, example, type Session } from "./session.ts";

export function doctorCommand(cli: Cli): void {
  cli.program
    .command("doctor")
    .description("Check the whole configuration against the database")
    .option("--grants", "print the least privileges that a worker needs")
    .option("--role <name>", "the role to print them for (default: the current one)")
    .addHelpText("after", example("doctor", "doctor --grants --role drain_worker"))
    .action(async ({ grants, role }) => {
      const session = cli.session();
      const engine = await session.engine();
      const currentRole = await engine.db.withConnection((connection) =>
        connection.value(raw("SELECT quote_ident(current_user)")),
      );
      const diagnosis = await diagnose(engine);
      requireSound(diagnosis);
      if (grants) {
        const statements = grantStatements(
          diagnosis,
          engine.config,
          role ? pg.escapeIdentifier(role) : (currentRole as string),
        );
        return session.print({ grants: statements }, statements.join("\n"));
      }

      const findings = [...diagnosis.findings, ...(await queueFindings(session))];
      const errors = errorsAmong(findings).length;
      const { parents, retention } = engine.config;
      const verdict = `Checked ${Object.keys(parents).length} parents and ${Object.keys(retention).length} policies: ${errors} errors, ${findings.length - errors} warnings.`;
      if (errors > 0 && session.wantsJson)
        return reportError(refusal("work with this configuration", findings), true, { findings });
      session.print({ status: "ready", findings }, sections(findingsText(findings), verdict));
      if (errors > 0) process.exitCode = EXIT_CODES.refused;
    });
}

/** A warning only: `run` and `retention run` work without the queue. */
async function queueFindings(session: Session): Promise<Finding[]> {
  try {
    await session.store();
    return [];
  } catch (error) {
    const remedy = error instanceof DrainError ? "Run: pg-drain migrate" : "Apply what doctor --grants prints.";
    return [
      {
        code: "no_queue",
        severity: "warning",
        problem: "The queue's tables are missing, out of date or closed to this role.",
        remedy,
      },
    ];
  }
}
