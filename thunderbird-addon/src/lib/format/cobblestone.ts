/** Cobblestone-256 (c2sp.org/chunked-encryption): chunked AES-256-GCM with key commitment. */

import { type Bytes, concatBytes, encodeUtf8, getRandomBytes, KIB } from "./bytes";
import { OpenError } from "./errors";
import type { Timed } from "./stopwatch";
import { type Blocks, ByteReader, suppressUnhandledRejection } from "./streams";

export const SALT_BYTES = 24;
export const COMMITMENT_BYTES = 32;
const CHUNK_BYTES = 16 * KIB;
const TAG_BYTES = 16;
// WebCrypto reaches full throughput only with many concurrent calls.
const CHUNKS_PER_BATCH = 64;
const INFO = encodeUtf8("c2sp.org/chunked-encryption@v1+AEAD_AES_256_GCM\0");

export interface PayloadKey {
  readonly key: CryptoKey;
  readonly baseNonce: Bytes;
  readonly commitment: Bytes;
}

export async function derivePayloadKey(
  fileKey: Bytes,
  salt: Bytes,
  context: Bytes,
): Promise<PayloadKey> {
  // WebCrypto has no bare HKDF-Expand. These are its first two blocks (RFC 5869, section 2.3).
  const hmac = { name: "HMAC", hash: "SHA-512" };
  const prk = await crypto.subtle.importKey("raw", fileKey, hmac, false, ["sign"]);
  const expandBlock = async (previous: Bytes, counter: number) => {
    const input = concatBytes([previous, INFO, salt, context, Uint8Array.of(counter)]);
    return new Uint8Array(await crypto.subtle.sign(hmac, prk, input));
  };
  const first = await expandBlock(new Uint8Array(), 1);
  const output = concatBytes([first, await expandBlock(first, 2)]);
  const usages: KeyUsage[] = ["encrypt", "decrypt"];
  return {
    key: await crypto.subtle.importKey("raw", output.slice(0, 32), "AES-GCM", false, usages),
    baseNonce: output.slice(32, 44),
    commitment: output.slice(44, 44 + COMMITMENT_BYTES),
  };
}

function getGcmParams({ baseNonce }: PayloadKey, index: number): AesGcmParams {
  const iv = baseNonce.slice();
  const view = new DataView(iv.buffer);
  view.setBigUint64(4, view.getBigUint64(4) ^ BigInt(index));
  return { name: "AES-GCM", iv };
}

type Transform = (chunk: Bytes, index: number) => Promise<ArrayBuffer>;

/** The final chunk is the first short one, and may be empty. One batch is processed ahead. */
async function* transformChunks(
  source: ByteReader,
  size: number,
  timed: Timed,
  transform: Transform,
): AsyncGenerator<Bytes[]> {
  let pendingBatch: Promise<Bytes[]> | undefined;
  for (let index = 0, ended = false; !ended;) {
    const batch: Bytes[] = [];
    // One at a time, since `source` copies only what crosses the end of one of its blocks.
    while (!ended && batch.length < CHUNKS_PER_BATCH) {
      const chunk = await source.readUpTo(size);
      batch.push(chunk);
      ended = chunk.length < size;
    }
    const calls = timed(() => Promise.all(batch.map((chunk) => transform(chunk, index++))));
    const previousBatch = pendingBatch;
    pendingBatch = suppressUnhandledRejection(
      calls.then((chunks) => chunks.map((chunk) => new Uint8Array(chunk))),
    );
    if (previousBatch) yield await previousBatch;
  }
  if (pendingBatch) yield await pendingBatch;
}

export async function* encryptPayload(
  fileKey: Bytes,
  context: Bytes,
  plaintext: Blocks,
  timed: Timed,
): Blocks {
  const salt = getRandomBytes(SALT_BYTES);
  const derived = await derivePayloadKey(fileKey, salt, context);
  yield concatBytes([salt, derived.commitment]);
  const batches = transformChunks(new ByteReader(plaintext), CHUNK_BYTES, timed, (chunk, index) =>
    crypto.subtle.encrypt(getGcmParams(derived, index), derived.key, chunk),
  );
  for await (const batch of batches) yield concatBytes(batch);
}

/** `chunks` starts after the commitment, which the caller has checked. */
export async function* decryptPayload(
  derived: PayloadKey,
  chunks: ByteReader,
  timed: Timed,
): Blocks {
  const batches = transformChunks(chunks, CHUNK_BYTES + TAG_BYTES, timed, (chunk, index) =>
    crypto.subtle.decrypt(getGcmParams(derived, index), derived.key, chunk).catch(() => {
      throw new OpenError("payload", "the message was altered or cut short");
    }),
  );
  for await (const batch of batches) yield* batch; // the record reader joins them
}
