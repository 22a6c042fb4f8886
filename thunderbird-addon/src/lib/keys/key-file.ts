/** Secret key files, which are also the add-on's backups. */

import { CompactEncrypt, compactDecrypt, errors } from "jose";
import { decodeUtf8, encodeUtf8, fromBase64url } from "../format/bytes";
import { KeyError, PassphraseError } from "../format/errors";
import { MAX_KEY_FILE_BYTES } from "../format/limits";
import { DuplicateMemberError, parseJson } from "./json";
import { keyFromJson, keyToJson, type SecretKey } from "./secret-key";
import { isObject, type Json } from "./statement";

const FORMAT = "twinseal-secret-keys-v1";
const JWE_HEADER = { alg: "PBES2-HS512+A256KW", enc: "A256GCM", typ: FORMAT } as const;
const PBES2_ITERATIONS = 300_000;
const SIZE_ERROR_MESSAGE = "a key file is at most 4 MiB";

export interface Keyring {
  /** The current key, then the earlier keys that open old mail. */
  readonly keys: readonly [SecretKey, ...SecretKey[]];
  /** The file's other members, which a rewrite must preserve. */
  readonly otherMembers: Json;
}

export const keyringToJson = (keyring: Keyring): Json => ({
  ...keyring.otherMembers,
  format: FORMAT,
  keys: keyring.keys.map(keyToJson),
});

export async function keyringFromJson(json: unknown): Promise<Keyring> {
  if (!isObject(json)) throw new KeyError("not a Twinseal key file");
  const { format, keys, ...otherMembers } = json;
  if (format !== FORMAT || !Array.isArray(keys)) throw new KeyError("not a Twinseal key file");
  const [current, ...old] = await Promise.all(keys.map(keyFromJson));
  if (!current) throw new KeyError("the key file holds no key");
  return { keys: [current, ...old], otherMembers };
}

export async function encryptKeyring(keyring: Keyring, passphrase: string): Promise<string> {
  const text = await new CompactEncrypt(encodeUtf8(JSON.stringify(keyringToJson(keyring))))
    .setProtectedHeader(JWE_HEADER)
    .setKeyManagementParameters({ p2c: PBES2_ITERATIONS })
    .encrypt(encodeUtf8(passphrase.normalize("NFC")));
  if (text.length >= MAX_KEY_FILE_BYTES) throw new KeyError(SIZE_ERROR_MESSAGE);
  return text;
}

export async function readKeyFile(file: Blob, passphrase = ""): Promise<Keyring> {
  if (file.size > MAX_KEY_FILE_BYTES) throw new KeyError(SIZE_ERROR_MESSAGE);
  const text = (await file.text()).trim();
  let json: unknown;
  try {
    json = parseJson(text.startsWith("{") ? text : await decryptKeyFile(text, passphrase));
  } catch (cause) {
    if (cause instanceof errors.JWEDecryptionFailed) throw new PassphraseError("wrong passphrase");
    if (cause instanceof DuplicateMemberError) throw new KeyError(cause.message, { cause });
    throw new KeyError("not a Twinseal key file, or not saved as UTF-8", { cause });
  }
  return keyringFromJson(json);
}

async function decryptKeyFile(text: string, passphrase: string): Promise<string> {
  const token = text.replace(/\s/g, "");
  parseJson(decodeUtf8(fromBase64url(token.slice(0, token.indexOf(".")))));
  const { plaintext, protectedHeader } = await compactDecrypt(
    token,
    encodeUtf8(passphrase.normalize("NFC")),
    {
      keyManagementAlgorithms: [JWE_HEADER.alg],
      contentEncryptionAlgorithms: [JWE_HEADER.enc],
      maxPBES2Count: PBES2_ITERATIONS,
      maxDecompressedLength: 0,
    },
  );
  if (protectedHeader.typ !== FORMAT) throw new KeyError("the wrong typ");
  return decodeUtf8(plaintext);
}
