import { spawnSync } from "node:child_process";
import { chmodSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";

export interface DiskSpeed {
  readonly readMs: number;
  /** For all of the server's processes together. Without it any number of reads overlap. */
  readonly readsPerSecond?: number;
}

/** The simulated disk of slow-disk.c, for a server that is started with `env`. It is off until `during`. */
export class SlowDisk {
  readonly env: Record<string, string>;
  readonly #file: string;

  private constructor(library: string, file: string) {
    this.env = { LD_PRELOAD: library, BENCH_DISK_FILE: file };
    this.#file = file;
  }

  /** undefined without Linux and a C compiler. */
  static build(): SlowDisk | undefined {
    if (process.platform !== "linux") return undefined;
    // The server may run as another user, to whom TMPDIR can be closed.
    const folder = mkdtempSync("/tmp/pg-drain-disk-");
    process.on("exit", () => rmSync(folder, { recursive: true }));
    const [library, file] = [join(folder, "slow-disk.so"), join(folder, "control")];
    const source = join(import.meta.dirname, "slow-disk.c");
    const { status, error, stderr } = spawnSync("cc", ["-O2", "-shared", "-fPIC", "-o", library, source]);
    if (error) return undefined;
    if (status !== 0) throw new Error(`slow-disk.c does not compile:\n${stderr}`);
    writeFileSync(file, new BigInt64Array(4));
    chmodSync(folder, 0o711);
    chmodSync(library, 0o755);
    chmodSync(file, 0o666);
    return new SlowDisk(library, file);
  }

  /** Gives the result of `work`, and how many reads it waited for. */
  async during<Result>({ readMs, readsPerSecond }: DiskSpeed, work: () => Promise<Result>): Promise<[Result, number]> {
    this.#set(1e6 * readMs, readsPerSecond ? 1e9 / readsPerSecond : 0);
    try {
      const result = await work();
      const reads = Number(new BigInt64Array(Uint8Array.from(readFileSync(this.#file)).buffer)[3]);
      if (reads === 0) throw new Error("This server does not read through slow-disk.c.");
      return [result, reads];
    } finally {
      this.#set(0, 0);
    }
  }

  /** In place, since the server has the file mapped. */
  #set(readNs: number, gapNs: number): void {
    const fields = BigInt64Array.from([readNs, gapNs, 0, 0], (value) => BigInt(Math.round(value)));
    writeFileSync(this.#file, fields, { flag: "r+" });
  }
}
