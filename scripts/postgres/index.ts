export type { LocalServer, Server } from "./cluster.ts";
export { startLocalServer } from "./local.ts";
export { startServer } from "./server.ts";
export { startStandby } from "./standby.ts";
