import type { Config } from "../config/schema.ts";
import type { Backlog } from "../store/backlog.ts";
import type { GaugeReading } from "./reading.ts";

/** A value for each label, and the sample's own. One that is unknown is left out. */
export type Sample = readonly [labelValues: string[], value: number | null | undefined];

export interface GaugeDefinition {
  readonly name: string;
  readonly help: string;
  readonly labels: readonly string[];
  samples(reading: GaugeReading): Sample[];
}

/** A gauge that is read from the database, and is absent while that is down. */
export function stored(
  name: string,
  help: string,
  labels: string[],
  read: (backlog: Backlog, config: Config) => Sample[],
): GaugeDefinition {
  return { name, help, labels, samples: ({ backlog, config }) => (backlog ? read(backlog, config) : []) };
}

export function byLabel(values: readonly string[], read: (value: string) => Sample[1]): Sample[] {
  return values.map((value) => [[value], read(value)]);
}
