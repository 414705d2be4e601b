export type { LocalServer, Server, Settings } from "./cluster.ts";
export { type ServerOptions, startLocalServer } from "./local.ts";
export { startServer } from "./server.ts";
export { type StandbyOptions, startStandby } from "./standby.ts";
