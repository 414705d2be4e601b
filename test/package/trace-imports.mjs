// Preloaded with --import: names on stderr each file that the process loads.
import { registerHooks } from "node:module";

let lines = "";
registerHooks({
  load(url, context, next) {
    lines += `loaded ${url}\n`;
    return next(url, context);
  },
});
// Hundreds of small writes fill the pipe when its reader falls behind, and the exit then loses the rest.
process.on("exit", () => process.stderr.write(lines));
