import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { loadConfig } from "../../src/config/load.ts";
import { checkout, shell, temporaryFolder } from "../package/consumer.ts";

function load(content: string | Buffer, name = "pg-drain.config.json") {
  const file = join(temporaryFolder(), name);
  writeFileSync(file, content);
  return loadConfig(file);
}

const JSON_TEXT = '{\n"parents": { "projects": { "where": "name <> \'Zoë // x\'" } }\n}';

test.each([
  ["a byte-order mark", `\ufeff${JSON_TEXT}`],
  ["CRLF", JSON_TEXT.replaceAll("\n", "\r\n")],
  ["comments", `// mine\n${JSON_TEXT.replace("\n", "/* ours */")}`],
  ["a trailing comma", JSON_TEXT.replace("\n}", ",}")],
])("JSON with %s is read", async (_, text) => {
  expect((await load(text)).parents).toEqual({ projects: { where: "name <> 'Zoë // x'" } });
});

test.each([
  ["Latin-1", Buffer.from(JSON_TEXT, "latin1"), "not UTF-8"],
  ["UTF-16", Buffer.from(`\ufeff${JSON_TEXT}`, "utf16le"), "not UTF-8"],
  ["curly quotes", "{\n “parents”: {} }", "line 2, column 2"],
  ["a missing end", JSON_TEXT.slice(0, -1), "close brace expected"],
  ["a key given twice", '{ "parents": {},\n "parents": {} }', '"parents" stands twice, again on line 2'],
  ["nothing in it", "", "value expected"],
])("JSON with %s is rejected with its cause", async (_, content, message) => {
  await expect(load(content)).rejects.toMatchObject({
    code: "invalid_config",
    message: expect.stringContaining(message),
  });
});

test.each([
  ["export const batchSize: number = 5;", "no default export"],
  ['throw new Error("no bucket");', "no bucket"],
  ["export default {", "Unexpected token"],
])("the module %j is rejected with its cause", async (code, message) => {
  await expect(load(code, "pg-drain.config.ts")).rejects.toThrow(message);
});

test.each(["pg-drain.config.mjs", "pg-drain.config.ts"])("%s is rejected in Latin-1 too", async (name) => {
  await expect(load(Buffer.from(`export default ${JSON_TEXT}`, "latin1"), name)).rejects.toThrow("not UTF-8");
});

// In a process of its own, since vitest would load the modules itself.
test.each([undefined, "{}", '{ "type": "commonjs" }', '{ "type": "module" }'])(
  ".ts and .mjs load without a warning under the package.json %s",
  async (manifest) => {
    const folder = temporaryFolder();
    if (manifest) writeFileSync(join(folder, "package.json"), manifest);
    writeFileSync(join(folder, "sizes.ts"), "export enum Size { Small = 5 }");
    writeFileSync(
      join(folder, "a.ts"),
      'import { Size } from "./sizes"; export default { batchSize: Size.Small as number };',
    );
    writeFileSync(join(folder, "b.mjs"), "export default { batchSize: await 6 };");
    const script = `const { loadConfig } = await import("${checkout}/dist/config/load.js");
      for (const file of ["a.ts", "b.mjs"]) console.log((await loadConfig(file)).batchSize);`;
    expect(await shell(`node --input-type=module -e '${script}'`, folder)).toMatchObject({
      stdout: "5\n6\n",
      stderr: "",
    });
  },
);
