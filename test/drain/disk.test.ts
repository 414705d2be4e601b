import { expect, test } from "vitest";
import { Disk } from "../../src/rows/disk.ts";
import { stopClock } from "../support/clock.ts";

/** One read of 100 blocks, beside some others. */
function read(disk: Disk, readers: number, blockMs: number) {
  const begun = disk.begin(readers, false);
  disk.learn(begun, 100, 100 * blockMs);
  disk.end(begun);
  return begun.prefetches;
}

test("one reader prefetches, once several have not slowed the disk", () => {
  const disk = new Disk();
  expect([read(disk, 1, 0.5), read(disk, 4, 0.55)]).toEqual([false, false]);
  const [first, second] = [disk.begin(4, false), disk.begin(5, false)];
  expect([first.prefetches, second.prefetches]).toEqual([true, false]);
  disk.end(first);
  expect(disk.begin(5, false).prefetches).toBe(true);
});

test("a disk whose reads queue gets fewer readers, and none prefetches on it", () => {
  const disk = new Disk();
  expect([read(disk, 1, 0.5), read(disk, 4, 1.3), read(disk, 5, 1.6), read(disk, 5, 1.6)]).not.toContain(true);
  expect(disk.readersOf(5)).toBe(3);
  read(disk, 4, 0.6);
  expect(disk.readersOf(5)).toBe(5);
});

test("prefetching stops when the disk becomes busy", () => {
  const disk = new Disk();
  read(disk, 1, 0.5);
  read(disk, 4, 0.5);
  const prefetching = disk.begin(4, false);
  read(disk, 5, 2);
  disk.end(prefetching);
  expect([prefetching.prefetches, disk.begin(5, false).prefetches]).toEqual([true, false]);
});

test("a read that has a cold disk to itself prefetches, as a cascade would", () => {
  const disk = new Disk();
  expect(disk.begin(1, true).prefetches).toBe(false);
  read(disk, 1, 0.5);
  expect(disk.begin(4, true).prefetches).toBe(true);
});

test("blocks from the operating system's cache are not cold, and eight such samples bring a rest", () => {
  stopClock();
  const disk = new Disk();
  const resting = Array.from({ length: 8 }, () => {
    read(disk, 1, 0.01);
    return disk.isResting;
  });
  expect([disk.isCold, resting.indexOf(true)]).toEqual([false, 7]);
});
