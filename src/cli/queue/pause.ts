import { parseShortDuration } from "../../config/duration.ts";
import { usageError } from "../../errors.ts";
import { findPolicy } from "../../retention/policy.ts";
import {
  describeTerms,
  EVERYTHING,
  pauseDrain,
  pausedScopes,
  pauseScope,
  resumeDrain,
  resumeScope,
} from "../../store/pauses.ts";
import { latestRuns } from "../../store/run-views.ts";
import { readPauses } from "../../store/status.ts";
import type { Store } from "../../store/store.ts";
import { printable } from "../output/format.ts";
import type { Session } from "../session.ts";
import { steerDrain } from "./show.ts";

interface Scope {
  readonly all?: boolean;
  readonly policy?: string;
}

export function pause(
  session: Session,
  id: string | undefined,
  options: Scope & { reason?: string; for?: string },
): Promise<void> {
  const terms = { reason: options.reason, forMs: parseShortDuration(options.for, "--for") };
  if (terms.forMs === 0) throw usageError("invalid_duration", "--for must be longer than zero.");
  return apply(session, id, options, {
    verb: "pause",
    drain: (store, drain) => pauseDrain(store, drain, terms),
    scope: (store, scope) => pauseScope(store, scope, terms),
  });
}

export function resume(session: Session, id: string | undefined, scope: Scope): Promise<void> {
  return apply(session, id, scope, { verb: "resume", drain: resumeDrain, scope: resumeScope });
}

/** A mistyped name must not look like a pause that is in force. A policy with a record needs no configuration to be known. */
export async function requireKnownPolicy(session: Session, name: string): Promise<void> {
  const store = await session.store();
  const isOnRecord =
    (await latestRuns(store, [name])).length > 0 || (name !== EVERYTHING && (await pausedScopes(store)).includes(name));
  if (!isOnRecord) findPolicy(await session.config(), name);
}

interface Action {
  readonly verb: string;
  drain(store: Store, id: bigint): Promise<void>;
  scope(store: Store, scope: string): Promise<void>;
}

async function apply(session: Session, id: string | undefined, { all, policy }: Scope, action: Action): Promise<void> {
  if ([id, all, policy].filter((given) => given !== undefined).length !== 1)
    throw usageError("invalid_usage", `Say what to ${action.verb}: a drain's id, --policy <name>, or --all.`);
  if (id !== undefined) return steerDrain(session, id, action.drain);

  const store = await session.store();
  if (policy !== undefined) await requireKnownPolicy(session, policy);
  await action.scope(store, policy ?? EVERYTHING);
  const now = await readPauses(store);
  const names = now.pauses.map(
    (each) => `${each.scope === EVERYTHING ? "everything" : `policy ${each.scope}`}${describeTerms(each)}`,
  );
  session.print(
    now,
    names.length > 0 ? printable(`Paused now: ${names.join(", ")}.`) : "Nothing is paused by --all or --policy.",
  );
}
