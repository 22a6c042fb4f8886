/** Statements: compact JWSs of a JSON object, signed with P-256, each kind with its own `typ`. */

import { CompactSign, compactVerify, type JWK } from "jose";
import { type Bytes, decodeUtf8, encodeUtf8, fromBase64url } from "../format/bytes";
import { KeyError } from "../format/errors";
import { MAX_STATEMENT_HEADER_BYTES } from "../format/limits";
import { DuplicateMemberError, parseJson } from "./json";

export type Json = Readonly<Record<string, unknown>>;

export interface Statement {
  readonly token: string;
  readonly payload: Bytes;
  /** Untrusted until `verifyStatement` succeeds. */
  readonly claims: Json;
}

const MAX_TIMESTAMP = 253402300799;

export const getUnixTime = (): number => Math.floor(Date.now() / 1000);

export const isObject = (value: unknown): value is Json =>
  typeof value === "object" && value !== null && !Array.isArray(value);

export const isTime = (value: unknown): value is number =>
  typeof value === "number" && Number.isInteger(value) && value >= 0 && value <= MAX_TIMESTAMP;

export function parseStatement(typ: string, token: string): Statement {
  try {
    const [header, payload, signature, ...extra] = token.split(".").map(fromBase64url);
    if (
      header &&
      payload &&
      signature &&
      !extra.length &&
      header.length <= MAX_STATEMENT_HEADER_BYTES
    ) {
      const { alg, typ: actualTyp, ...others } = Object(parseJson(decodeUtf8(header)));
      const claims = parseJson(decodeUtf8(payload));
      if (alg === "ES256" && actualTyp === typ && !Object.keys(others).length && isObject(claims)) {
        return { token, payload, claims };
      }
    }
  } catch (cause) {
    if (cause instanceof DuplicateMemberError) throw new KeyError(cause.message, { cause });
    throw new KeyError(`not a ${typ} statement`, { cause });
  }
  throw new KeyError(`not a ${typ} statement`);
}

export const isSignedBy = (statement: Statement, identity: JWK): Promise<boolean> =>
  compactVerify(statement.token, identity, { algorithms: ["ES256"] }).then(
    () => true,
    () => false,
  );

export async function verifyStatement(typ: string, token: string, identity: JWK): Promise<Json> {
  const statement = parseStatement(typ, token);
  if (!(await isSignedBy(statement, identity))) {
    throw new KeyError(`the signature on a ${typ} statement is wrong`);
  }
  return statement.claims;
}

export const signStatement = (typ: string, claims: Json, identity: JWK): Promise<string> =>
  new CompactSign(encodeUtf8(JSON.stringify(claims)))
    .setProtectedHeader({ alg: "ES256", typ })
    .sign(identity);
