import type { AllowedTrigger } from "../../catalog/settings.ts";
import { type Finding, finding } from "../../findings/catalogue.ts";
import { FORMAT } from "../../rows/shape.ts";
import type { ArchivedRows } from "../rows/archived-rows.ts";
import type { Part } from "../rows/parts.ts";
import type { Target, TargetTrigger } from "../rows/target.ts";

// What the catalog alone has against a restore.

export function tableFindings({ shape }: Part, targets: ReadonlyMap<string, Target>): Finding[] {
  if (shape.format > FORMAT) return [finding("newer_archive")];
  if (!targets.has(shape.table)) return [finding("table_gone", { table: shape.label })];
  return shape.types ? [] : [finding("untyped_archive")];
}

export function writeFindings({ shape, target }: ArchivedRows): Finding[] {
  const table = shape.label;
  if (!(shape.update ? target.mayUpdate : target.mayInsert))
    return [
      finding("missing_privilege", { table, privilege: shape.update ? "UPDATE" : "INSERT", sqlName: target.table }),
    ];
  return shape.update ? [] : target.insertRules.map((name) => finding("insert_rule", { table, name }));
}

/** One finding for all, with one setting to paste. */
export function triggerFindings(allowed: readonly AllowedTrigger[], all: readonly ArchivedRows[]): Finding[] {
  const targets = new Set(all.filter(({ shape }) => !shape.update).map(({ target }) => target));
  const triggers = [...targets].flatMap((target) => target.triggers.filter(({ onInsert }) => onInsert));
  // A wildcard for the trigger's name was written with DELETE triggers in mind, and matches none here.
  const isAccepted = (trigger: TargetTrigger): boolean =>
    allowed.some(({ table, name }) => name === trigger.name && (!table || table.oid === trigger.tableOid));
  const entries = triggers.filter((trigger) => !isAccepted(trigger)).map(({ entry }) => entry);
  return entries.length > 0 ? [finding("insert_trigger", { entries: entries.sort() })] : [];
}
