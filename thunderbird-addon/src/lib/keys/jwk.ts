/** The three JWK types: their members, validation and generation. */

import { fromBase64url, toBase64url } from "../format/bytes";
import { KeyError } from "../format/errors";
import { HPKE } from "../format/suites";
import { isObject } from "./statement";

export type KeyType = "EC" | "RSA" | "AKP";
export type Jwk = Readonly<Record<string, string>> & { readonly kty: KeyType };

const MEMBERS = {
  EC: { public: ["kty", "crv", "x", "y"], private: ["d"] },
  RSA: { public: ["kty", "n", "e"], private: ["d", "p", "q", "dp", "dq", "qi"] },
  AKP: { public: ["kty", "alg", "pub"], private: ["priv"] },
};
const ANY_PRIVATE_MEMBER = Object.values(MEMBERS).flatMap((members) => members.private);
const POST_QUANTUM = "MLKEM768-X25519";
const RSA_BITS = 3072;

export const ECDSA = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };

function pickMembers(value: object, names: readonly string[]): Jwk {
  const entries = names.map((name) => [name, Reflect.get(value, name)]);
  if (entries.some(([, member]) => typeof member !== "string")) {
    throw new KeyError("a JWK lacks a member");
  }
  return Object.fromEntries(entries);
}

export const toPublicJwk = (jwk: Jwk): Jwk => pickMembers(jwk, MEMBERS[jwk.kty].public);

export const toPrivateJwk = (value: object, type: KeyType): Jwk =>
  pickMembers(value, [...MEMBERS[type].public, ...MEMBERS[type].private]);

/** Equal for two JWKs of the same key, regardless of their encoding. */
export const getKeyMaterial = (jwk: Jwk): string =>
  jwk.kty === "RSA"
    ? getModulus(jwk).toString(16)
    : [jwk.x, jwk.y, jwk.pub].map((member) => fromBase64url(member ?? "").toHex()).join();

/** Whether `jwk` repeats the public members of `publicJwk`, in any encoding. */
export function matchesPublicJwk(jwk: Jwk, publicJwk: Jwk): boolean {
  if (["kty", "crv", "alg"].some((name) => jwk[name] !== publicJwk[name])) return false;
  try {
    return getKeyMaterial(jwk) === getKeyMaterial(publicJwk);
  } catch {
    return false; // a member is not base64url
  }
}

const decodeInteger = (member: unknown) => BigInt(`0x0${fromBase64url(member).toHex()}`);
const getModulus = (jwk: Jwk) => decodeInteger(jwk.n);

export const getModulusLength = (jwk: Jwk): number =>
  Math.ceil(getModulus(jwk).toString(2).length / 8);

export async function parsePublicJwk(value: unknown, types: readonly KeyType[]): Promise<Jwk> {
  const type = isObject(value) && types.find((candidate) => candidate === value.kty);
  if (!type) throw new KeyError("a JWK is missing or of the wrong type");
  if (ANY_PRIVATE_MEMBER.some((name) => name in value)) {
    throw new KeyError("a public key holds a private member");
  }
  const jwk = pickMembers(value, MEMBERS[type].public);
  if (!(await VALIDATORS[type](jwk).catch(() => false))) throw new KeyError(`a bad ${type} key`);
  return jwk;
}

const VALIDATORS: Record<KeyType, (jwk: Jwk) => Promise<boolean>> = {
  async EC(jwk) {
    // Importing checks that the point is on the curve.
    await crypto.subtle.importKey("jwk", jwk, ECDSA, false, ["verify"]);
    return [jwk.x, jwk.y].every((coordinate) => fromBase64url(coordinate).length === 32);
  },
  async RSA(jwk) {
    const modulus = getModulus(jwk);
    const bits = modulus.toString(2).length;
    return decodeInteger(jwk.e) === 65537n && modulus % 2n === 1n && bits >= 2048 && bits <= 4096;
  },
  async AKP(jwk) {
    // Encapsulation runs FIPS 203's modulus check, and rejects a low-order X25519 key.
    const key = await HPKE.AKP.DeserializePublicKey(fromBase64url(jwk.pub));
    await HPKE.AKP.Seal(key, new Uint8Array());
    return jwk.alg === POST_QUANTUM;
  },
};

export async function generateJwk(type: KeyType): Promise<Jwk> {
  if (type === "AKP") {
    const pair = await HPKE.AKP.GenerateKeyPair(true);
    const pub = toBase64url(await HPKE.AKP.SerializePublicKey(pair.publicKey));
    const priv = toBase64url(await HPKE.AKP.SerializePrivateKey(pair.privateKey));
    return { kty: type, alg: POST_QUANTUM, pub, priv };
  }
  const rsa = {
    name: "RSA-PSS",
    hash: "SHA-256",
    modulusLength: RSA_BITS,
    publicExponent: new Uint8Array([1, 0, 1]),
  };
  const pair = await crypto.subtle.generateKey(type === "EC" ? ECDSA : rsa, true, ["sign"]);
  return toPrivateJwk(await crypto.subtle.exportKey("jwk", pair.privateKey), type);
}
