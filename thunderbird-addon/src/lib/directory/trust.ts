import { getDomain } from "../format/address";
import { KeyError } from "../format/errors";
import type { OpenResult } from "../format/open";
import type { TrustStatus } from "../format/verdict";
import type { PublicKey } from "../keys/public-key";
import type { Directory } from "./client";
import { isAuthorCertified, isCertified, verifySuccession } from "./document";
import { getReplyVerdict, parseReplyCertificate, type ReplyVerdict } from "./replies";
import type { SignerRecord } from "./responses";
import { ServerError } from "./transport";

const MAX_ROTATIONS = 64;

export interface SignerTrust {
  readonly trustStatus: TrustStatus;
  /** Undefined if the server was unavailable, so that revocation was not checked. */
  readonly status: SignerRecord["status"] | undefined;
}

const isLookupFailure = (error: unknown) =>
  error instanceof ServerError || error instanceof KeyError;

export async function getSignerTrust(
  directory: Directory,
  signer: PublicKey,
): Promise<SignerTrust> {
  if (await directory.revocations.isCompromised(signer)) {
    return { trustStatus: "compromised", status: "compromised" };
  }
  try {
    const isServed = (await directory.getDocument()).domains.has(getDomain(signer.name));
    const status = isServed ? (await directory.getSignerRecord(signer)).status : "unknown";
    return {
      trustStatus: status === "current" || status === "retired" ? "trusted" : status,
      status,
    };
  } catch (error) {
    if (!isLookupFailure(error)) throw error;
    const certified =
      directory.cachedDocument && (await isCertified(directory.cachedDocument, signer));
    return { trustStatus: certified ? "trusted" : "unknown", status: undefined };
  }
}

/** Whether the signer may sign for an author with another address. Undefined if unknown. */
export async function fetchSendAsRight(
  directory: Directory | undefined,
  opened: OpenResult,
): Promise<boolean | undefined> {
  const { signer, author } = opened;
  if (!directory || !author || signer.kind !== "person" || signer.name === author) return false;
  const document = directory.cachedDocument;
  if (document && (await isAuthorCertified(document, opened))) return true;
  return directory.maySendAs(signer.name, author).catch((error) => {
    if (isLookupFailure(error)) return undefined;
    throw error;
  });
}

/** Undefined unless `opened` is a reply from the web reader, as the pinned directory certifies. */
export async function fetchReplyVerdict(
  directory: Directory | undefined,
  opened: OpenResult,
): Promise<ReplyVerdict | undefined> {
  const certificate = parseReplyCertificate(opened.signer);
  if (!directory || !certificate) return undefined;
  const { cachedDocument } = directory;
  try {
    return (
      (cachedDocument && (await getReplyVerdict(cachedDocument, certificate, opened))) ??
      // The directory key may have been rotated.
      (await getReplyVerdict(await directory.refreshDocument(), certificate, opened))
    );
  } catch (error) {
    if (isLookupFailure(error)) return undefined;
    throw error;
  }
}

/** True if a chain of signed successions leads from `old` to `fingerprint`. */
export async function hasRotationChain(directory: Directory, old: PublicKey, fingerprint: string) {
  let key = old;
  for (let step = 0; step < MAX_ROTATIONS && key.fingerprint !== fingerprint; step++) {
    const { status, succession } = await directory.getSignerRecord(key);
    // A succession signed by a compromised key may be the attacker's.
    if (!succession || status === "compromised" || (await directory.revocations.isCompromised(key)))
      return false;
    try {
      key = await verifySuccession(key, succession);
    } catch (error) {
      if (error instanceof KeyError) return false;
      throw error;
    }
  }
  return key.fingerprint === fingerprint;
}
