/** The schemes, and the HPKE suite of each kind of KEM key. */

import { KEM_MLKEM768_X25519 } from "@panva/hpke-noble";
import { AEAD_AES_256_GCM, CipherSuite, KDF_HKDF_SHA256, KEM_DHKEM_P256_HKDF_SHA256 } from "hpke";
import { CODE_SCHEME_ID } from "./access-code";

export const HPKE = {
  EC: new CipherSuite(KEM_DHKEM_P256_HKDF_SHA256, KDF_HKDF_SHA256, AEAD_AES_256_GCM) as CipherSuite,
  AKP: new CipherSuite(KEM_MLKEM768_X25519, KDF_HKDF_SHA256, AEAD_AES_256_GCM),
};

export const SCHEMES = {
  hybrid: { id: 1, kem: "EC", rsa: true },
  "post-quantum": { id: 2, kem: "AKP", rsa: true },
  ecc: { id: 3, kem: "EC", rsa: false },
  rsa: { id: 4, kem: undefined, rsa: true },
} as const;

export type Scheme = keyof typeof SCHEMES;

const WEAKEST_FIRST = ["rsa", "ecc", "code", "hybrid", "post-quantum"] as const;

/** The names of the known schemes in `ids`, weakest first. */
export const getSchemeNames = (ids: readonly number[]) =>
  WEAKEST_FIRST.filter((name) => ids.includes(name === "code" ? CODE_SCHEME_ID : SCHEMES[name].id));

export const isScheme = (name: unknown): name is Scheme =>
  typeof name === "string" && Object.hasOwn(SCHEMES, name);

export const hasTwoLayers = (scheme: Scheme): boolean =>
  Boolean(SCHEMES[scheme].kem && SCHEMES[scheme].rsa);
