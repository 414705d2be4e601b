import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { loadConfig } from "../../src/config/load.ts";
import { diagnose } from "../../src/doctor/diagnosis.ts";
import { Engine } from "../../src/drain/engine.ts";
import { createDatabase } from "../support/database.ts";
import { captures, pathOf, read } from "./support.ts";

const compose = read("docker-compose.yml");

test("every mounted file exists, and every port is on loopback", () => {
  const mounted = captures(compose, /- (\.\/[^:]+):/g);
  const ports = captures(compose, /ports:(.*)/g);
  expect(mounted).not.toEqual([]);
  expect(mounted.filter((file) => !existsSync(pathOf(file)))).toEqual([]);
  expect(ports).not.toEqual([]);
  for (const list of ports) expect(list).toMatch(/^ \["127\.0\.0\.1:[^,]+"\]$/);
});

test("the sample configuration suits the sample database", async () => {
  const db = await createDatabase(read("docker/sample.sql"));
  const engine = new Engine(db.pool, await loadConfig(pathOf("docker/pg-drain.config.json")));
  expect(await diagnose(engine)).toMatchObject({ mistakes: [], findings: [] });
});
