/** The directory document: the chain of directory keys, and the domains served. */

import { getDomain } from "../format/address";
import { KeyError } from "../format/errors";
import type { OpenResult } from "../format/open";
import { findTimingReason } from "../format/verdict";
import { type PublicKey, parsePublicKey } from "../keys/public-key";
import {
  isObject,
  isSignedBy,
  isTime,
  type Json,
  parseStatement,
  verifyStatement,
} from "../keys/statement";
import { generateNonce, requestJson, ServerError } from "./transport";

export const SUCCESSION_TYP = "twinseal-succession-v1";

export interface DirectoryDocument {
  readonly raw: Json;
  readonly fingerprints: readonly string[];
  /** The last key in the chain. */
  readonly key: PublicKey;
  readonly nonce: unknown;
  readonly expires: number;
  readonly own: readonly string[];
  readonly domains: ReadonlyMap<string, readonly string[]>;
  /** The URL of the web reader, if the server has one. */
  readonly reader: string | undefined;
  readonly takesReplies: boolean;
}

function parseStringList(value: unknown): string[] {
  if (Array.isArray(value) && value.every((item) => typeof item === "string")) return value;
  throw new ServerError("its directory is malformed");
}

export async function verifySuccession(previous: PublicKey, token: string): Promise<PublicKey> {
  const claims = await verifyStatement(SUCCESSION_TYP, token, previous.jwks.identity);
  const next = await parsePublicKey(String(claims.new));
  if (
    claims.old !== previous.fingerprint ||
    next.kind !== previous.kind ||
    next.name !== previous.name
  ) {
    throw new KeyError("a succession is for another key");
  }
  return next;
}

export async function parseDocument(raw: Json): Promise<DirectoryDocument> {
  let key = await parsePublicKey(String(raw.first));
  const fingerprints = [key.fingerprint];
  for (const token of parseStringList(raw.successions)) {
    key = await verifySuccession(key, token);
    fingerprints.push(key.fingerprint);
  }
  const claims = await verifyStatement("twinseal-domains-v1", `${raw.domains}`, key.jwks.identity);
  const { nonce, expires, own, domains } = claims;
  if (key.kind !== "directory" || !isTime(expires) || !isObject(domains)) {
    throw new ServerError("its directory is malformed");
  }
  const domainEntries = Object.entries(domains).map(
    ([domain, keys]) => [domain, parseStringList(keys)] as const,
  );
  const reader = typeof claims.reader === "string" ? claims.reader : undefined;
  return {
    raw,
    fingerprints,
    key,
    nonce,
    expires,
    own: parseStringList(own),
    domains: new Map(domainEntries),
    reader,
    takesReplies: claims.replies === true,
  };
}

/** The caller must check the result against a pin. */
export async function fetchDocument(url: string): Promise<DirectoryDocument> {
  const nonce = generateNonce();
  const document = await parseDocument(await requestJson(`${url}/v1/directory?nonce=${nonce}`));
  if (document.nonce !== nonce)
    throw new ServerError("its directory response is a replay of an earlier one");
  return document;
}

/** The claims of the certificate of `key`, if a directory of `domain` has signed it. */
async function readCertificate(document: DirectoryDocument, key: PublicKey, domain: string) {
  try {
    const certificate = parseStatement("twinseal-certificate-v1", key.certificate ?? "");
    const issuers = (document.domains.get(domain) ?? []).map(parsePublicKey);
    for (const issuer of await Promise.all(issuers)) {
      if (await isSignedBy(certificate, issuer.jwks.identity)) {
        return certificate.claims.fingerprint === key.fingerprint ? certificate.claims : undefined;
      }
    }
  } catch (error) {
    if (!(error instanceof KeyError)) throw error;
  }
  return undefined;
}

export const isCertified = async (document: DirectoryDocument, key: PublicKey): Promise<boolean> =>
  Boolean(await readCertificate(document, key, getDomain(key.name)));

/** Whether the signer's certificate lets it sign for another address, at the message's date. */
export async function isAuthorCertified(
  document: DirectoryDocument,
  { signer, author, times }: Pick<OpenResult, "signer" | "author" | "times">,
): Promise<boolean> {
  if (!author || author === signer.name) return false;
  const claims = await readCertificate(document, signer, getDomain(author));
  const endTime = claims?.author_until;
  return claims?.author === author && isTime(endTime) && !findTimingReason(endTime, times);
}
