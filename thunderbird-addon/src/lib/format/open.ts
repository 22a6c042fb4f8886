import { type PublicKey, parsePublicKey } from "../keys/public-key";
import type { SecretKey } from "../keys/secret-key";
import { AccessCode, CODE_SCHEME_ID } from "./access-code";
import { getAuthor } from "./author";
import {
  type Bytes,
  computeSha256,
  type Data,
  decodeBigEndian,
  decodeLatin1,
  isEqualInConstantTime,
} from "./bytes";
import {
  COMMITMENT_BYTES,
  decryptPayload,
  derivePayloadKey,
  type PayloadKey,
  SALT_BYTES,
} from "./cobblestone";
import { type MessageTimes, readMessageTimes } from "./dates";
import { getErrorMessage, OpenError } from "./errors";
import { readHeaders } from "./fields";
import { readHeader, type Stanza, writeHeader } from "./header";
import { MAX_KEY_BYTES } from "./limits";
import { extractContainer, isBareContainer } from "./outer";
import type { Piece } from "./pieces";
import { readRecords } from "./records";
import { Transcript, verifySignature } from "./signature";
import { computeBinding, FILE_KEY_BYTES, unwrapSecrets } from "./stanzas";
import { Stopwatch } from "./stopwatch";
import { type Blocks, ByteReader } from "./streams";
import { getSchemeNames } from "./suites";

export interface OpenResult {
  readonly pieces: readonly Piece[];
  /** The signature is valid. `getVerdict` decides whether the signer is trusted. */
  readonly signer: PublicKey;
  readonly author: string | undefined;
  readonly times: MessageTimes;
  /** Undefined for an access code. */
  readonly openedWith: PublicKey | undefined;
  /** The scheme of every stanza. The message is as strong as the weakest. */
  readonly schemeIds: readonly number[];
}

export interface OpenOptions {
  /** The recipient addresses to check the binding against, for a gateway key. */
  readonly addresses?: readonly string[];
  readonly stopwatch?: Stopwatch;
  readonly onProgress?: (fraction: number) => void;
}

interface Secret {
  readonly key: PublicKey | undefined;
  readonly fileKey: Bytes;
  readonly binding: Bytes;
}

const MAX_CACHED_SIGNERS = 256;
const signerCache = new Map<string, PublicKey>();

/** None of the supplied keys or codes unwraps any stanza. */
export class NoMatchingStanzaError extends OpenError {
  constructor(readonly takesCode: boolean) {
    super("unwrap", "it is not sealed to any of these keys");
  }
}

/** Returns nothing unless every stage passes. `Blocks` must be a bare container. */
export async function openMessage(
  input: Data | Blocks,
  keys: readonly (SecretKey | AccessCode)[],
  { addresses = [], stopwatch = new Stopwatch(), onProgress }: OpenOptions = {},
): Promise<OpenResult> {
  const isStream = Symbol.asyncIterator in input;
  const source = new ByteReader(isStream ? input : await extractContainer(input, onProgress));
  const stanzas = await readHeader(source);
  const headerHash = await computeSha256(writeHeader(stanzas));
  const secrets = await stopwatch.timeStep("key_exchange", () => findSecrets(keys, stanzas));
  const { payloadKey, committedSecrets } = await matchCommitment(source, secrets, headerHash);

  const plaintext = new ByteReader(
    decryptPayload(payloadKey, source, stopwatch.createTimer("decrypt")),
  );
  const transcript = new Transcript(stopwatch.createTimer("verify"));
  const { signer, signingKey } = await readSigner(plaintext, transcript);
  const openedWith = await findBoundKey(committedSecrets, signer, addresses);
  const { pieces, signature } = await readRecords(plaintext, transcript);
  const verifyTranscript = async () =>
    verifySignature(signingKey, await transcript.getSignedData(headerHash), signature);
  if (!(await stopwatch.timeStep("verify", verifyTranscript))) {
    throw new OpenError("signature", "the signature is wrong");
  }
  // A run cannot start in the headers, so the first piece contains all of them.
  const inner = await readHeaders(pieces[0]?.data ?? new Blob());
  const isBare = isStream || (await isBareContainer(input));
  const times = readMessageTimes(inner, isBare ? undefined : await readHeaders(input));
  const schemeIds = stanzas.map((stanza) => stanza.schemeId);
  [stopwatch.scheme] = getSchemeNames(schemeIds);
  return { pieces, signer, author: getAuthor(inner), times, openedWith, schemeIds };
}

async function findSecrets(
  keys: readonly (SecretKey | AccessCode)[],
  stanzas: Stanza[],
): Promise<Secret[]> {
  const secretsByKey = keys.map(async (key) =>
    (await unwrapSecrets(key, stanzas)).map((secret) => ({
      key: key instanceof AccessCode ? undefined : key.public,
      fileKey: secret.subarray(0, FILE_KEY_BYTES),
      binding: secret.subarray(FILE_KEY_BYTES),
    })),
  );
  const secrets = (await Promise.all(secretsByKey)).flat();
  if (!secrets.length)
    throw new NoMatchingStanzaError(stanzas.some((stanza) => stanza.schemeId === CODE_SCHEME_ID));
  return secrets;
}

async function matchCommitment(source: ByteReader, secrets: Secret[], headerHash: Bytes) {
  const createTruncationError = () => new OpenError("payload", "the message is cut short");
  const salt = await source.readExactly(SALT_BYTES, createTruncationError);
  const commitment = await source.readExactly(COMMITMENT_BYTES, createTruncationError);
  const committedSecrets: Secret[] = [];
  let payloadKey: PayloadKey | undefined;
  for (const secret of secrets) {
    const derived = await derivePayloadKey(secret.fileKey, salt, headerHash);
    if (isEqualInConstantTime(derived.commitment, commitment)) {
      committedSecrets.push(secret);
      payloadKey = derived;
    }
  }
  if (!payloadKey) throw new OpenError("payload", "the header does not belong to this message");
  return { payloadKey, committedSecrets };
}

/** Validating a key costs more than opening a small message, and most signers recur. */
async function parseSigner(text: string): Promise<PublicKey> {
  const signer = signerCache.get(text) ?? (await parsePublicKey(text));
  if (signerCache.size >= MAX_CACHED_SIGNERS) signerCache.clear();
  signerCache.set(text, signer);
  return signer;
}

async function readSigner(plaintext: ByteReader, transcript: Transcript) {
  const createError = (reason: string) => new OpenError("signer", reason);
  const readExactly = async (length: number) =>
    transcript.addBytes(
      await plaintext.readExactly(length, () => createError("the signer is cut short")),
    );
  const length = decodeBigEndian(await readExactly(4));
  if (length > MAX_KEY_BYTES) throw createError("the signer's key is over 64 KiB");
  const signer = await parseSigner(decodeLatin1(await readExactly(length))).catch((error) => {
    throw createError(getErrorMessage(error));
  });
  if (!signer.jwks.sign) throw createError(`a ${signer.kind} key cannot sign mail`);
  return { signer, signingKey: signer.jwks.sign };
}

async function findBoundKey(secrets: Secret[], signer: PublicKey, addresses: readonly string[]) {
  for (const { key, binding } of secrets) {
    for (const name of key?.kind === "gateway" ? addresses : [key?.name ?? ""]) {
      if (isEqualInConstantTime(binding, await computeBinding(signer, name))) return key;
    }
  }
  throw new OpenError("binding", "its signer did not seal it for this recipient");
}
