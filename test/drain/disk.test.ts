import { expect, test } from "vitest";
import { Disk } from "../../src/rows/disk.ts";

/** One read of 100 blocks, beside some others. */
function read(disk: Disk, readers: number, blockMs: number) {
  const begun = disk.begin(readers);
  disk.learn(begun, 100, 100 * blockMs);
  disk.end(begun);
  return begun.prefetches;
}

test("one reader prefetches, once several have not slowed the disk", () => {
  const disk = new Disk();
  expect([read(disk, 1, 0.5), read(disk, 4, 0.55)]).toEqual([false, false]);
  const [first, second] = [disk.begin(4), disk.begin(5)];
  expect([first.prefetches, second.prefetches]).toEqual([true, false]);
  disk.end(first);
  expect(disk.begin(5).prefetches).toBe(true);
});

test("a disk whose reads queue is busy, and none prefetches on it", () => {
  const disk = new Disk();
  expect([read(disk, 1, 0.5), read(disk, 4, 1.3), read(disk, 5, 1.6), read(disk, 5, 1.6)]).not.toContain(true);
  expect(disk.isBusy).toBe(true);
  read(disk, 4, 0.6);
  expect(disk.isBusy).toBe(false);
});

test("prefetching stops when the disk becomes busy", () => {
  const disk = new Disk();
  read(disk, 1, 0.5);
  read(disk, 4, 0.5);
  const prefetching = disk.begin(4);
  read(disk, 5, 2);
  disk.end(prefetching);
  expect([prefetching.prefetches, disk.begin(5).prefetches]).toEqual([true, false]);
});
