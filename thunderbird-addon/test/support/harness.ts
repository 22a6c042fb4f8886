/**
 * Exposes the format as a temporary add-on, so that Python can test it on Thunderbird's WebCrypto.
 */

import { readBytes } from "../../src/lib/format/bytes";
import { expandPieces } from "../../src/lib/format/pieces";
import { sealMessage } from "../../src/lib/format/seal";
import type { Scheme } from "../../src/lib/format/suites";
import { encryptKeyring, readKeyFile } from "../../src/lib/keys/key-file";
import { parsePublicKey } from "../../src/lib/keys/public-key";
import { generateKey } from "../../src/lib/keys/secret-key";
import { buildMessage } from "../../src/lib/mime/build";
import { getOutcome } from "./outcome";

const decodeBlob = (base64: string) => new Blob([Uint8Array.fromBase64(base64)]);
const encodeBlob = async (data: Blob) => (await readBytes(data)).toBase64();

const calls = {
  open: (input: string, keyFile: string, trusted: string[], options: object) =>
    getOutcome(decodeBlob(input), decodeBlob(keyFile), trusted, options),

  async seal(keyFile: string, recipient: string, address: string, attachment: string) {
    const [signer] = (await readKeyFile(decodeBlob(keyFile))).keys;
    const message = await buildMessage({
      fields: [["From", signer.public.name]],
      text: "Hello",
      files: [new File([decodeBlob(attachment)], "figures.bin")],
    });
    const recipients = [{ key: await parsePublicKey(recipient), address }];
    const container = await sealMessage(message, signer, recipients, { allowOneLayer: true });
    return Promise.all([encodeBlob(await expandPieces(message)), encodeBlob(container)]);
  },

  generate: async (address: string, scheme: Scheme, passphrase: string) =>
    encryptKeyring({ keys: [await generateKey(address, scheme)], otherMembers: {} }, passphrase),
};

Object.assign(globalThis, {
  call: (name: keyof typeof calls, json: string) =>
    Reflect.apply(calls[name], undefined, JSON.parse(json)),
});
