import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readKeyFile } from "../../src/cli/drain/key-file.ts";
import { keysOf } from "../../src/drain/lists/key-list.ts";
import { temporaryFolder } from "../package/consumer.ts";
import { createDatabase } from "../support/database.ts";
import { engineOn } from "../support/twin.ts";

async function openReader() {
  const db = await createDatabase(`
    CREATE TABLE users (id bigint PRIMARY KEY); INSERT INTO users SELECT generate_series(1, 30);
    CREATE TABLE tags (name text PRIMARY KEY); INSERT INTO tags VALUES ('a'), ('#general'), ('21.0'), ('name');
    CREATE TABLE boards (tenant text, id int, PRIMARY KEY (tenant, id)); INSERT INTO boards VALUES ('a', 1)`);
  const engine = engineOn(db);
  const file = join(temporaryFolder(), "keys.csv");
  return async (table: string, text: string | Buffer) => {
    writeFileSync(file, text);
    const { lists } = await readKeyFile(engine.db, (await engine.schema({ table: [table] })).graph.root.table, file);
    return lists.map(keysOf);
  };
}

test("a title, a comment, a sep= line and a spreadsheet's whole numbers give the keys of a clean file", async () => {
  const read = await openReader();
  const files: [table: string, clean: string, ...(string | Buffer)[]][] = [
    [
      "users",
      "21\n22",
      "sep=;\r\nSpam, March;\r\n;\r\nName;ID\r\nA;21.0\r\nB;22,00\r\n",
      "# Exported today\n-- by Ada\nid\n21\n22.0\n",
      '"Spam\r\naccounts",,\r\n\r\n2027,,\r\nid,a,b\r\n21,,\r\n22,,',
      'The 5" list\nid\tname\n21\tx\n22\ty',
      Buffer.from("\ufeffsep=,\r\nTitle\r\nid,name\r\n21,x\r\n22,y\r\n", "utf16le"),
      "sep=,\n21\n22",
      "sep=^\nname^id\na^21\nb^22",
      "# Columns: name, id, email\nid,name\n21,a\n22,b",
      "Spam accounts, 12\nname,id\na,21\nb,22",
      "# rows,2\nname,id\na,21\nb,22",
      "Sorted by name, id\nid,age\n21,5\n22,6",
      "# Columns: id, name\nname, id\na, 21\nb, 22",
      "#columns: name,id\nname,id\na,21\nb,22",
      "#name,id\na,21\nb,22",
      "#,id\n1,21\n2,22",
      `${"-- a note\n\n".repeat(30)}id\n21\n22`,
      "id,locale\n21,id\n22,en\n\n \n,\n",
    ],
    ["tags", "a\n21.0", "Old tags, 2027\nname\na\n21.0", "// unused\ncolour,name\nred,a\nblue,21.0"],
    ["boards", "tenant,id\na,1", "Boards\n\nid;tenant\n1.0;a"],
  ];
  for (const [table, clean, ...others] of files)
    for (const text of others) expect(await read(table, text), String(text)).toEqual(await read(table, clean));
  expect(await read("tags", "21.0")).not.toEqual(await read("tags", "21"));
});

test("what could be read in two ways is refused with its line", async () => {
  const read = await openReader();
  const cases = [
    ["users", "1,x\n2,y\nid,name\n3,z", "line 1: this is a row's key, and stands above the header in line 3"],
    ["users", "a, 1\nname, id\nz, 3", "line 1: this is a row's key"],
    ["users", "a, 1\nname,id\nz, 3", "line 1: this is a row's key"],
    ["users", "# 1 fan,1\nname,id\nz,2\n# 2 fan,3\n", "line 1: this is a row's key"],
    ["users", "#general,1\nname,id\nz,3", "line 1: this is a row's key"],
    ["tags", "#general\nname\na", "line 1: this is a row's key"],
    ["users", "Title\nid\n21.000", "line 3: Not a key"],
    ["users", "id\n21.5", "line 2: Not a key"],
    ["users", "id\n9007199254740992.0", "line 2: Not a key"],
    ["users", "21,0\n22,0", "every line has several fields"],
    ["tags", "Old tags, name\nname,colour\nb,a", "line 2: this or line 1 could be the header"],
    ["users", "Title\n21", "line 1: Not a key"],
  ];
  for (const [table, text, message] of cases) await expect(read(table, text), text).rejects.toThrow(message);
});
