import { usageError } from "../errors.ts";
import { findPolicy } from "../retention/policy.ts";
import { EVERYTHING, pauseDrain, pausedScopes, pauseScope, resumeDrain, resumeScope } from "../store/brakes.ts";
import { parseId } from "../store/drains.ts";
import { latestRuns } from "../store/run-views.ts";
import { type Cli, example, type Session } from "./session.ts";
import { printDrain } from "./show.ts";

const VERBS = {
  pause: {
    description: "Stop a drain, a policy or everything; no batch commits once this returns",
    drain: pauseDrain,
    scope: pauseScope,
  },
  resume: { description: "Lift a pause", drain: resumeDrain, scope: resumeScope },
};

/** A mistyped name must not look like a brake that holds. A policy with a record needs no configuration to be known. */
export async function requireKnownPolicy(session: Session, name: string): Promise<void> {
  const store = await session.store();
  const isOnRecord =
    (await latestRuns(store, [name])).length > 0 || (name !== EVERYTHING && (await pausedScopes(store)).includes(name));
  if (!isOnRecord) findPolicy(await session.config(), name);
}

export function pauseCommands(cli: Cli): void {
  for (const [verb, { description, drain, scope }] of Object.entries(VERBS)) {
    cli.program
      .command(verb)
      .description(description)
      .argument("[id]", "one drain", parseId)
      .option("--all", "every drain, policy and hook")
      .option("--policy <name>", "one retention policy")
      .addHelpText("after", example(`${verb} 17`, `${verb} --policy succeeded`, `${verb} --all`))
      .action(async (id, { all, policy }) => {
        if ([id, all, policy].filter((given) => given !== undefined).length !== 1) {
          throw usageError("invalid_usage", `Say what to ${verb}: a drain's id, --policy <name>, or --all.`);
        }
        const session = cli.session();
        const store = await session.store();
        if (id !== undefined) return drain(store, id).then(() => printDrain(session, id));

        if (policy !== undefined) await requireKnownPolicy(session, policy);
        await scope(store, policy ?? EVERYTHING);
        const paused = await pausedScopes(store);
        const names = paused.map((name) => (name === EVERYTHING ? "everything" : `policy ${name}`));
        const result = { all: paused.includes(EVERYTHING), policies: paused.filter((name) => name !== EVERYTHING) };
        session.print(
          { paused: result },
          names.length > 0 ? `Paused now: ${names.join(", ")}.` : "No policy is paused, and neither is everything.",
        );
      });
  }
}
