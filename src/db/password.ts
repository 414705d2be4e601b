import pg from "pg";
import { withTimeout } from "../timers.ts";
import { connectionError, messageAboutInput } from "./errors.ts";

export type AskPassword = () => unknown;
/** Gives the configuration's `password`, if it has one. */
export type FindPassword = () => Promise<AskPassword | undefined>;

const ANSWER_MS = 8_000;

async function passwordFrom(ask: AskPassword): Promise<string> {
  const failed = (why: string): Error => connectionError(`the configuration's password function ${why}`);
  const answer = async (): Promise<unknown> => {
    try {
      return await ask();
    } catch (error) {
      throw failed(`failed: ${messageAboutInput(error)}`);
    }
  };
  const password = await withTimeout(answer, ANSWER_MS, () => failed(`took over ${ANSWER_MS / 1000} s`));
  if (typeof password === "string" && password !== "") return password;
  throw failed("gave no text");
}

/** A client that asks before it connects. pg's own `password` option would lose to the URL, even to one with no password. */
export function clientAsking(find: FindPassword): typeof pg.Client {
  return class extends pg.Client {
    override connect(): Promise<pg.Client>;
    override connect(callback: (error: Error) => void): void;
    override connect(callback?: (error: Error) => void): Promise<pg.Client> | undefined {
      // The server's last words can come with its greeting, before the pool listens. The next query reports the loss.
      this.on("error", () => {});
      const connecting = find().then(async (ask) => {
        if (ask) this.password = await passwordFrom(ask);
        return super.connect();
      });
      if (!callback) return connecting;
      connecting.then(() => (callback as () => void)(), callback);
      return undefined;
    }
  };
}
