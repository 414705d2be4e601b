import { existsSync, globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { checkout } from "./package/consumer.ts";

const pages = globSync(["{README,CONTRIBUTING,CHANGELOG}.md", "{docs,ops,examples}/*.md", "{docs,examples}/*/*.md"], {
  cwd: checkout,
});

const prose = (file: string) => readFileSync(file, "utf8").replace(/^```.*?^```/gms, "");

/** As GitHub makes them from the headings. */
function anchorsOf(file: string) {
  const headings = prose(file).match(/(?<=^#+ ).*/gm) ?? [];
  return headings.map((text) =>
    text
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );
}

test.each(pages)("the links in %s lead to files and headings that exist", (page) => {
  const links = prose(join(checkout, page)).match(/(?<=\]\()(?!https?:)[^)\s]+/g) ?? [];
  const broken = links.filter((link) => {
    const [path, anchor] = link.split("#");
    const file = path ? join(checkout, dirname(page), path) : join(checkout, page);
    return !existsSync(file) || (anchor && !anchorsOf(file).includes(anchor));
  });
  expect(broken).toEqual([]);
});

test("the README lists every page of the manual", () => {
  const readme = prose(join(checkout, "README.md"));
  const manual = pages.filter((page) => page.startsWith("docs/"));
  expect(manual).toContain("docs/reference/promises.md");
  expect(manual.filter((page) => !readme.includes(`](${page})`))).toEqual([]);
});
