/** Key server requests that are authenticated with the key owner's identity key. */

import type { AccessCode } from "../format/access-code";
import { computeSha256, encodeUtf8 } from "../format/bytes";
import { type PublicKey, parsePublicKey } from "../keys/public-key";
import type { SecretKey } from "../keys/secret-key";
import { getUnixTime, type Json, signStatement } from "../keys/statement";
import type { Directory } from "./client";
import { SUCCESSION_TYP } from "./document";
import { toOptionalString } from "./responses";
import { generateNonce, ServerError } from "./transport";

const CODE_BATCH_SIZE = 1000;
const GRANT_BATCH_SIZE = 50;
const MAX_SYNC_STATE_LENGTH = 1_000_000;
const CONFLICT = 409;

export class SyncStateTooLargeError extends Error {}

export type Delivery = "end-to-end" | "gateway";

export interface GatewayOutcome {
  /** The gateway's outcome for mail that the add-on does not seal. */
  readonly outcome: string;
  /** Equals `outcome` if the key server does not report it. */
  readonly outcomeIfSensitive: string;
  /** True if a content rule could refuse the message. */
  readonly mayRefuseContent: boolean;
  readonly reason: string;
  /** False if the gateway rejects mail that it cannot decrypt. */
  readonly endToEnd: boolean;
  /** False if policy requires the recipient to have a key. */
  readonly accessCode: boolean;
}

/** One recipient's link to a stored message. Times are in Unix seconds. */
export interface SentLink {
  readonly reference: string;
  readonly recipient: string;
  readonly size: number;
  readonly created: number;
  readonly expires: number;
  readonly fetched: number | null;
  readonly ended: number | null;
  readonly state: "active" | "withdrawn" | "expired";
}

export class Owner {
  readonly #directory: Directory;
  readonly #key: SecretKey;

  constructor(directory: Directory, key: SecretKey) {
    this.#directory = directory;
    this.#key = key;
  }

  /** Returns the Message-ID of the mail that contains the code. */
  async requestEnrolmentCode(): Promise<string> {
    const started = await this.#directory.postSignedRequest("/v1/enrolments", {
      key: this.#key.public.token,
    });
    return String(started.message_id).replace(/^<|>$/g, "");
  }

  /** On success the key is published, or pending admin approval. */
  async confirmEnrolment(code: string): Promise<void> {
    await this.#postWithProof("enrolments/confirm", "confirm", { code });
  }

  async rotateToKey(next: PublicKey): Promise<void> {
    const claims = { old: this.#key.public.fingerprint, new: next.token };
    const succession = await signStatement(SUCCESSION_TYP, claims, this.#key.jwks.identity);
    await this.#directory.postSignedRequest("/v1/rotations", { succession });
  }

  async revokeKey(reason: "retired" | "compromised"): Promise<void> {
    const { successors } = await this.#postWithProof("revocations", "revoke", { reason });
    if (reason !== "compromised") return;
    const { name, fingerprint } = this.#key.public;
    for (const revoked of [fingerprint, ...(successors as string[])]) {
      await this.#directory.revocations.recordCompromise(
        { fingerprint: revoked, name },
        getUnixTime(),
      );
    }
  }

  async setDelivery(mode: Delivery): Promise<void> {
    await this.#postWithProof("delivery", "delivery", { mode });
  }

  /** The addresses to seal to in place of `address`, whose lookup has an `expansion`. */
  async listMembers(address: string): Promise<string[]> {
    const { members } = await this.#postWithProof("members", "members", { address });
    return members as string[];
  }

  /** The key, with a certificate for mail from `author` if the key server grants one. */
  async certifyAuthor(author: string): Promise<SecretKey> {
    const { certificate } = await this.#postWithProof("send-as/certificates", "certify-author", {
      author,
    });
    if (typeof certificate !== "string") return this.#key;
    return {
      ...this.#key,
      public: await parsePublicKey(`${this.#key.public.token}~${certificate}`),
    };
  }

  /** With `areMembers`, `addresses` get the mail of `author` through a group. */
  async fetchOutcomes(
    addresses: readonly string[],
    author = this.#key.public.name,
    areMembers = false,
  ): Promise<GatewayOutcome[]> {
    const claims = { addresses, author, are_members: areMembers };
    const { results } = await this.#postWithProof("outcomes", "outcomes", claims);
    return (results as Json[]).map(({ outcome, reason, end_to_end, access_code, ...content }) => ({
      outcome: String(outcome),
      outcomeIfSensitive: String(content.outcome_if_sensitive || outcome),
      mayRefuseContent: content.may_refuse_content === true,
      reason: String(reason ?? ""),
      endToEnd: end_to_end !== false,
      accessCode: access_code !== false,
    }));
  }

  /** Also registers the handles of `codes` with the server, so that they can be cancelled. */
  async areCancelled(codes: readonly AccessCode[]): Promise<boolean[]> {
    const cancelledFlags: boolean[] = [];
    for (let offset = 0; offset < codes.length; offset += CODE_BATCH_SIZE) {
      const handles = await Promise.all(
        codes.slice(offset, offset + CODE_BATCH_SIZE).map((code) => code.deriveHandle()),
      );
      const { cancelled } = await this.#postWithProof("codes/checks", "code-check", { handles });
      cancelledFlags.push(...handles.map((handle) => (cancelled as string[]).includes(handle)));
    }
    return cancelledFlags;
  }

  /** Lets each of `codes` reply, in its holder's name, to this key's owner and to `addresses`. */
  async grantReplies(
    codes: readonly (readonly [holder: string, code: AccessCode])[],
    addresses: readonly string[],
  ): Promise<void> {
    for (let offset = 0; offset < codes.length; offset += GRANT_BATCH_SIZE) {
      const entries = codes
        .slice(offset, offset + GRANT_BATCH_SIZE)
        .map(async ([holder, code]) => [await code.deriveHandle(), holder]);
      const holders = Object.fromEntries(await Promise.all(entries));
      await this.#postWithProof("replies/grants", "reply-grant", { holders, addresses });
    }
  }

  /** The newest first. */
  async listLinks(): Promise<SentLink[]> {
    return (await this.#postWithProof("links/lists", "link-list", {})).items as SentLink[];
  }

  async withdrawLink(reference: string): Promise<void> {
    await this.#postWithProof("links/withdrawals", "link-withdraw", { references: [reference] });
  }

  async reportTimings(samples: readonly Json[]): Promise<void> {
    await this.#postWithProof("timings", "timings", { samples });
  }

  /** `current` is the fingerprint of the address's current key, if it has one. */
  async readSyncState() {
    const { revision, container, current } = await this.#postWithProof(
      "sync/reads",
      "sync-read",
      {},
    );
    return {
      revision: Number(revision),
      container: toOptionalString(container),
      current: toOptionalString(current),
    };
  }

  /** Returns false if the state has changed since `revision`, or the key is no longer current. */
  async writeSyncState(container: string, revision: number): Promise<boolean> {
    if (container.length > MAX_SYNC_STATE_LENGTH) throw new SyncStateTooLargeError();
    const claims = { digest: (await computeSha256(encodeUtf8(container))).toHex(), revision };
    try {
      const { stored } = await this.#postWithProof("sync/writes", "sync-write", claims, {
        container,
      });
      return stored === true;
    } catch (error) {
      if (error instanceof ServerError && error.status === CONFLICT) return false;
      throw error;
    }
  }

  async #postWithProof(
    path: string,
    action: string,
    members: Json,
    body: Json = {},
  ): Promise<Json> {
    const { fingerprint } = this.#key.public;
    const claims = {
      action,
      fingerprint,
      issued: getUnixTime(),
      nonce: generateNonce(),
      ...members,
    };
    const proof = await signStatement("twinseal-request-v1", claims, this.#key.jwks.identity);
    return this.#directory.postSignedRequest(`/v1/${path}`, { ...body, proof });
  }
}
