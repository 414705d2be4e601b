import pg from "pg";

export interface WireClock {
  /** When the first statement was sent. */
  startedAt?: number;
  /** Each transaction block and each lone DELETE, also those that only read or were rolled back. */
  transactionMs: number[];
  vacuumMs: number;
}

interface Exchange {
  /** Statements sent and not yet answered. */
  pending: number;
  begunAt?: number;
  commands: Set<string>;
}

/**
 * Times every pg connection of this process from now on. It goes by the server's own word on what ran and when the
 * transaction ended, so it makes no difference how statements are worded, joined into scripts or pipelined.
 */
export function startWireClock(): WireClock {
  const clock: WireClock = { transactionMs: [], vacuumMs: 0 };
  const exchanges = new WeakMap<pg.Connection, Exchange>();

  function follow(connection: pg.Connection): Exchange {
    const exchange: Exchange = { pending: 0, commands: new Set() };
    exchanges.set(connection, exchange);
    connection.on("commandComplete", ({ text }) => exchange.commands.add(text.split(" ", 1)[0]));
    // Ahead of pg's own listener, which sends the next statement.
    connection.prependListener("readyForQuery", ({ status }) => {
      exchange.pending = Math.max(0, exchange.pending - 1);
      if (status !== "I" || exchange.begunAt === undefined) return;
      const now = performance.now();
      const { commands, begunAt } = exchange;
      if (commands.has("VACUUM")) clock.vacuumMs += now - begunAt;
      else if (commands.has("BEGIN") || commands.has("DELETE")) clock.transactionMs.push(now - begunAt);
      commands.clear();
      exchange.begunAt = exchange.pending > 0 ? now : undefined;
    });
    return exchange;
  }

  // The server answers each of these two messages with one ReadyForQuery.
  for (const message of ["query", "sync"] as const) {
    const send: (text: string) => void = pg.Connection.prototype[message];
    pg.Connection.prototype[message] = function (this: pg.Connection, text?: string): void {
      const exchange = exchanges.get(this) ?? follow(this);
      exchange.pending++;
      exchange.begunAt ??= performance.now();
      clock.startedAt ??= exchange.begunAt;
      send.call(this, text as string);
    };
  }
  return clock;
}
