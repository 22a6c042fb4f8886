/** Reports durations, scheme and size class to the key server if the `timings` policy is true. */

import type { Stopwatch } from "../../lib/format/stopwatch";
import { loadAccount } from "./accounts";
import { createOwner, getManagedPolicy } from "./server";

const SIZES_IN_MB = [10, 50, 100, 200, 500];
const reported = new WeakSet<Stopwatch>();

function getSizeClass(bytes: number): string {
  const getDistance = (megabytes: number) => Math.abs(bytes / 1e6 - megabytes);
  return bytes < 5e6
    ? "small"
    : `${SIZES_IN_MB.toSorted((a, b) => getDistance(a) - getDistance(b))[0]}MB`;
}

async function sendTimings(address: string, stopwatch: Stopwatch, bytes: number): Promise<void> {
  if ((await getManagedPolicy()).timings !== true) return;
  const key = (await loadAccount(address))?.keyring.keys[0];
  if (!key?.public.certificate) return;
  const labels = { scheme: stopwatch.scheme, size: getSizeClass(bytes) };
  const samples = stopwatch.seconds.map(([step, seconds]) => ({ step, seconds, ...labels }));
  await (await createOwner(key)).reportTimings(samples);
}

/** Reports each `stopwatch` once, in the background: a failure never affects mail. */
export function reportTimings(address: string, stopwatch: Stopwatch, bytes: number): void {
  if (!reported.has(stopwatch)) sendTimings(address, stopwatch, bytes).catch(console.warn);
  reported.add(stopwatch);
}
