export type Step = "lookup" | "key_exchange" | "encrypt" | "decrypt" | "sign" | "verify";

export type Timed = <T>(task: () => Promise<T>) => Promise<T>;

/** Measures the seconds during which each step had a task in flight. Steps can overlap. */
export class Stopwatch {
  /** The scheme of the weakest stanza. */
  scheme: string | undefined;
  readonly #steps = new Map<Step, { running: number; since: number; total: number }>();

  async timeStep<T>(step: Step, task: () => Promise<T>): Promise<T> {
    const timer = this.#steps.get(step) ?? { running: 0, since: 0, total: 0 };
    this.#steps.set(step, timer);
    if (!timer.running++) timer.since = performance.now();
    try {
      return await task();
    } finally {
      if (!--timer.running) timer.total += (performance.now() - timer.since) / 1000;
    }
  }

  createTimer(step: Step): Timed {
    return (task) => this.timeStep(step, task);
  }

  /** The `key_exchange` total includes `lookup`. */
  get seconds(): [Step, number][] {
    const lookup = this.#steps.get("lookup")?.total ?? 0;
    return [...this.#steps].map(([step, { total }]) => [
      step,
      step === "key_exchange" ? total + lookup : total,
    ]);
  }
}
