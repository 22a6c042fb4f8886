/** Certificates of replies from the web reader. */

import { KeyError } from "../format/errors";
import type { OpenResult } from "../format/open";
import { findTimingReason } from "../format/verdict";
import { type PublicKey, parsePublicKey } from "../keys/public-key";
import { isSignedBy, isTime, parseStatement, type Statement } from "../keys/statement";
import type { DirectoryDocument } from "./document";

export type ReplyVerdict =
  | { readonly verified: true; readonly holder: string; readonly sender: string }
  | { readonly verified: false; readonly holder: string };

/** The unverified certificate, if `signer` claims to be the key of a reply. */
export function parseReplyCertificate(signer: PublicKey): Statement | undefined {
  if (signer.kind !== "anonymous" || !signer.certificate) return undefined;
  try {
    const certificate = parseStatement("twinseal-reply-certificate-v1", signer.certificate);
    return certificate.claims.fingerprint === signer.fingerprint ? certificate : undefined;
  } catch (error) {
    if (error instanceof KeyError) return undefined;
    throw error;
  }
}

/** Undefined unless the pinned directory issued `certificate`. A partner's does not count. */
export async function getReplyVerdict(
  document: DirectoryDocument,
  certificate: Statement,
  { author, times, openedWith }: Pick<OpenResult, "author" | "times" | "openedWith">,
): Promise<ReplyVerdict | undefined> {
  const ownKeys = document.domains.get(document.own[0] ?? "") ?? [];
  const signatures = ownKeys.map(async (text) =>
    isSignedBy(certificate, (await parsePublicKey(text)).jwks.identity),
  );
  if (!(await Promise.all(signatures)).includes(true)) return undefined;
  const { holder, sender, until, recipients } = certificate.claims;
  if (typeof holder !== "string" || typeof sender !== "string" || !isTime(until)) return undefined;
  const isForReader = !Array.isArray(recipients) || recipients.includes(openedWith?.name);
  return author === holder && isForReader && !findTimingReason(until, times)
    ? { verified: true, holder, sender }
    : { verified: false, holder };
}
