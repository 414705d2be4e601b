import { Argument } from "@commander-js/extra-typings";
import { examples, program } from "../program.ts";
import { ORMS, ormScript } from "./scripts.ts";

program
  .command("rules")
  .description("Print a script that writes pg-drain.rules.json from an ORM's models")
  .addArgument(new Argument("<orm>", "the application's ORM").choices(ORMS))
  .addHelpText("after", examples("rules django | python manage.py shell", "rules rails | bin/rails runner -"))
  .action((orm) => {
    const script = ormScript(orm);
    process.stdout.write(program.opts().json ? `${JSON.stringify({ script })}\n` : script);
  });
