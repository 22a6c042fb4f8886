/** Persistent record of compromised and retired signers. A key's status never improves. */

import { getDomain } from "../format/address";
import type { PublicKey } from "../keys/public-key";

export type KeyName = Pick<PublicKey, "fingerprint" | "name">;

/** Each status has its own entry, so that no page can overwrite a compromise with a retirement. */
export interface RevocationStore {
  load(status: "compromised" | "retired", entryName: string): Promise<number | undefined>;
  save(status: "compromised" | "retired", entryName: string, time: number): Promise<void>;
}

// Includes the domain, because a partner directory is authoritative only for its own.
const getEntryName = (key: KeyName) => `${key.fingerprint} ${getDomain(key.name)}`;

export class Revocations {
  readonly #store: RevocationStore;

  constructor(store: RevocationStore) {
    this.#store = store;
  }

  async isCompromised(key: KeyName): Promise<boolean> {
    return (await this.#store.load("compromised", getEntryName(key))) !== undefined;
  }

  /** The earliest recorded retirement time. */
  getEndTime(key: KeyName): Promise<number | undefined> {
    return this.#store.load("retired", getEntryName(key));
  }

  async recordCompromise(key: KeyName, seenAt: number): Promise<void> {
    if (await this.isCompromised(key)) return;
    await this.#store.save("compromised", getEntryName(key), seenAt);
  }

  async recordRetirement(key: KeyName, ended: number): Promise<void> {
    if (ended >= ((await this.getEndTime(key)) ?? Number.POSITIVE_INFINITY)) return;
    await this.#store.save("retired", getEntryName(key), ended);
  }
}
