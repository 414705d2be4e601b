// Each file adds its commands to the program, in the order in which the help lists them.
import "./drain/commands.ts";
import "./retention/commands.ts";
import "./queue/commands.ts";
import "./archive/commands.ts";
import "./export/commands.ts";
import "./setup/commands.ts";
import "./rules/commands.ts";

export { program } from "./program.ts";
