// Preloaded with --import: names on stderr each file that the process loads.
import { registerHooks } from "node:module";
import { stderr } from "node:process";

registerHooks({
  load(url, context, next) {
    // A bare write would throw once the reader has fallen behind.
    stderr.write(`loaded ${url}\n`);
    return next(url, context);
  },
});
