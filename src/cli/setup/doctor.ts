import pg from "pg";
import type { Config } from "../../config/schema.ts";
import { raw } from "../../db/sql.ts";
import { diagnose, requireSound } from "../../doctor/diagnosis.ts";
import { grantStatements } from "../../doctor/grants.ts";
import { DrainError, errorsAmong, type Finding, refusal, usageError } from "../../errors.ts";
import { finding } from "../../findings/catalogue.ts";
import { scheduledSince, unscheduledPolicies } from "../../store/backlog.ts";
import { EXIT_CODES } from "../exit.ts";
import { counted, findingsText, sections } from "../output/format.ts";
import type { Session } from "../session.ts";

interface DoctorOptions {
  readonly grants?: boolean;
  readonly role?: string;
  readonly all?: boolean;
  readonly strict?: boolean;
}

export async function doctor(session: Session, { grants, role, all, strict }: DoctorOptions): Promise<void> {
  const engine = await session.engine();
  const { parents, retention, extends: files } = engine.config;
  // A job that has not found its configuration must not pass.
  if (strict && Object.keys({ ...parents, ...retention }).length === 0) {
    const problem =
      "--strict checks what lies below parents and the tables of policies, and the configuration has neither.";
    throw usageError("needs_config", `${problem} List a table in parents, or name the file with --config.`);
  }
  const diagnosis = await diagnose(engine, strict, true);
  requireSound(diagnosis);
  if (grants) {
    const current = raw("SELECT pg_catalog.quote_ident(current_user)");
    const grantee = role ? pg.escapeIdentifier(role) : await engine.db.valueAtLength(current);
    const statements = await grantStatements(diagnosis, engine, grantee as string);
    return session.print({ grants: statements }, statements.join("\n"));
  }

  const canWrite = await engine.db.withConnection((connection) => connection.canWrite());
  const findings = [
    ...(canWrite ? [] : [finding("cannot_write")]),
    ...diagnosis.findings,
    ...files.flatMap(({ source, untranslated }) =>
      untranslated.map((line) => finding("untranslated_rule", { file: source, line })),
    ),
    ...(await queueFindings(session, engine.config)),
  ];
  const errors = errorsAmong(findings).length;
  const checked = [
    counted(Object.keys(parents).length, "parent"),
    counted(Object.keys(retention).length, "policy", "policies"),
  ];
  const verdict = `Checked ${checked.join(" and ")}: ${counted(errors, "error")}, ${counted(findings.length - errors, "warning")}.`;
  if (errors > 0 && session.wantsJson)
    return session.print({ findings }, "", refusal("work with this configuration", findings));
  session.print(
    { status: "ready", findings },
    sections(
      findingsText(findings, {
        lines: all || (strict && errors > 0) ? Number.POSITIVE_INFINITY : 44,
        hint: "--all prints every finding",
      }),
      !session.configFile && "There is no configuration file. Write one with: pg-drain init",
      verdict,
    ),
  );
  if (errors > 0) process.exitCode = EXIT_CODES.refused;
}

/** A warning only: `run` and `retention run` work without the queue. */
async function queueFindings(session: Session, config: Config): Promise<Finding[]> {
  try {
    const scheduled = await scheduledSince(await session.store());
    return unscheduledPolicies(config, scheduled).map((policy) => finding("no_schedule", { policy }));
  } catch (error) {
    return [finding("no_queue", { isClosed: !(error instanceof DrainError) })];
  }
}
