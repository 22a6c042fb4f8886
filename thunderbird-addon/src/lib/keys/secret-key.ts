import { KeyError } from "../format/errors";
import type { Scheme } from "../format/suites";
import { generateJwk, matchesPublicJwk, toPrivateJwk, toPublicJwk } from "./jwk";
import {
  collectJwks,
  getRoles,
  type Jwks,
  KEY_TYP,
  type Kind,
  type PublicKey,
  parsePublicKey,
  ROLES,
} from "./public-key";
import { getUnixTime, isObject, type Json, signStatement } from "./statement";

export interface SecretKey {
  readonly public: PublicKey;
  readonly jwks: Jwks;
}

export const generateKey = (address: string, scheme: Scheme): Promise<SecretKey> =>
  generateKeyOfKind("person", address, scheme);

/** A key that only signs, and names nobody. */
export const generateAnonymousKey = (): Promise<SecretKey> => generateKeyOfKind("anonymous", "");

async function generateKeyOfKind(kind: Kind, name: string, scheme?: Scheme): Promise<SecretKey> {
  const jwks = await collectJwks(getRoles(kind, scheme), (_, [type]) => generateJwk(type));
  const publicJwks = Object.entries(jwks).map(([role, jwk]) => [role, toPublicJwk(jwk)]);
  const claims = { kind, name, created: getUnixTime(), scheme };
  const payload = { ...claims, ...Object.fromEntries(publicJwks) };
  return {
    public: await parsePublicKey(await signStatement(KEY_TYP, payload, jwks.identity)),
    jwks,
  };
}

export const keyToJson = (key: SecretKey): Json => ({ public: key.public.text, ...key.jwks });

export async function keyFromJson(entry: unknown): Promise<SecretKey> {
  if (!isObject(entry) || typeof entry.public !== "string") throw new KeyError("not a secret key");
  const publicKey = await parsePublicKey(entry.public);
  const roles = ROLES.flatMap((role) => {
    const jwk = publicKey.jwks[role];
    return jwk ? [[role, jwk] as const] : [];
  });
  const jwks = await collectJwks(roles, (role, publicJwk) => {
    const jwk = toPrivateJwk(Object(entry[role]), publicJwk.kty);
    if (!matchesPublicJwk(jwk, publicJwk)) {
      throw new KeyError("a secret key does not belong to its public key");
    }
    return jwk;
  });
  return { public: publicKey, jwks };
}
