import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { checkout, startShell, temporaryFolder } from "./consumer.ts";

test("the linter lets a folder of src import only those above it in CONTRIBUTING.md", async () => {
  const layers = [...readFileSync(join(checkout, "CONTRIBUTING.md"), "utf8").matchAll(/^\| `([a-z]+)` \|/gm)].map(
    (match) => match[1] as string,
  );
  const folders = readdirSync(join(checkout, "src")).filter((name) => !name.includes("."));
  expect(layers.toSorted()).toEqual(folders.toSorted());

  const project = temporaryFolder();
  cpSync(join(checkout, "biome.json"), join(project, "biome.json"));
  const forbidden: string[] = [];
  for (const [i, layer] of layers.entries()) {
    mkdirSync(join(project, "src", layer, "inner"), { recursive: true });
    const probe = (name: string, code: string, isAllowed: boolean) => {
      writeFileSync(join(project, "src", layer, `${name}.ts`), code);
      if (!isAllowed) forbidden.push(`src/${layer}/${name}.ts`);
    };
    for (const [j, other] of layers.entries()) {
      if (j === i) continue;
      probe(other, `export { x } from "../${other}/x.ts";`, j < i);
      probe(`inner/${other}`, `export { x } from "../../${other}/inner/x.ts";`, j < i);
    }
    probe("open", 'import "../errors.ts"; import "../version.ts"; import "./x.ts"; import "pg";', true);
    for (const outside of ["scripts", "test", "bench", "examples"])
      probe(outside, `import "../../${outside}/x.ts";`, false);
    probe("lazy", 'await import("../index.ts");', false);
  }

  const biome = `"${checkout}/node_modules/.bin/biome" lint --vcs-enabled=false --reporter=github --max-diagnostics=none`;
  const { stdout } = await startShell(biome, project).done;
  const flagged = [...stdout.matchAll(/::error title=lint\/style\/noRestrictedImports,file=[^,]*?(src\/[^,]+)/g)].map(
    (match) => match[1],
  );
  expect(flagged.toSorted()).toEqual(forbidden.toSorted());
});
