import { usageError } from "../../errors.ts";
import { findPolicy } from "../../retention/policy.ts";
import { EVERYTHING, pauseDrain, pausedScopes, pauseScope, resumeDrain, resumeScope } from "../../store/pauses.ts";
import { latestRuns } from "../../store/run-views.ts";
import type { Session } from "../session.ts";
import { steerDrain } from "./show.ts";

interface Scope {
  readonly all?: boolean;
  readonly policy?: string;
}

const VERBS = {
  pause: { drain: pauseDrain, scope: pauseScope },
  resume: { drain: resumeDrain, scope: resumeScope },
};

export function pause(session: Session, id: string | undefined, scope: Scope): Promise<void> {
  return apply("pause", session, id, scope);
}

export function resume(session: Session, id: string | undefined, scope: Scope): Promise<void> {
  return apply("resume", session, id, scope);
}

/** A mistyped name must not look like a pause that is in force. A policy with a record needs no configuration to be known. */
export async function requireKnownPolicy(session: Session, name: string): Promise<void> {
  const store = await session.store();
  const isOnRecord =
    (await latestRuns(store, [name])).length > 0 || (name !== EVERYTHING && (await pausedScopes(store)).includes(name));
  if (!isOnRecord) findPolicy(await session.config(), name);
}

async function apply(
  verb: keyof typeof VERBS,
  session: Session,
  id: string | undefined,
  { all, policy }: Scope,
): Promise<void> {
  if ([id, all, policy].filter((given) => given !== undefined).length !== 1) {
    throw usageError("invalid_usage", `Say what to ${verb}: a drain's id, --policy <name>, or --all.`);
  }
  if (id !== undefined) return steerDrain(session, id, VERBS[verb].drain);

  const store = await session.store();
  if (policy !== undefined) await requireKnownPolicy(session, policy);
  await VERBS[verb].scope(store, policy ?? EVERYTHING);
  const paused = await pausedScopes(store);
  const names = paused.map((name) => (name === EVERYTHING ? "everything" : `policy ${name}`));
  const result = { all: paused.includes(EVERYTHING), policies: paused.filter((name) => name !== EVERYTHING) };
  session.print(
    { paused: result },
    names.length > 0 ? `Paused now: ${names.join(", ")}.` : "Nothing is paused by --all or --policy.",
  );
}
