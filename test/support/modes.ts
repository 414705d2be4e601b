import { describe } from "vitest";
import type { Config } from "../../src/index.ts";

/** Declares the same tests twice: with the server's foreign key triggers on, and with fastCascade. */
export function inBothModes(declare: (mode: Config) => void) {
  describe("by default", () => declare({}));
  describe("with fastCascade", () => declare({ fastCascade: true }));
}
