import {
  type Bytes,
  concatBytes,
  decodeBigEndian,
  encodeBigEndian,
  encodeUtf8,
  isEqualInConstantTime,
} from "./bytes";
import { OpenError } from "./errors";
import { MAX_STANZA_BYTES, MAX_STANZAS } from "./limits";
import type { ByteReader } from "./streams";

export const MAGIC_PREFIX = "twinseal/v";
const MAGIC = encodeUtf8(`${MAGIC_PREFIX}1\n`);

export interface Stanza {
  readonly schemeId: number;
  readonly wrapped: Bytes;
}

export const writeHeader = (stanzas: readonly Stanza[]): Bytes =>
  concatBytes([
    MAGIC,
    encodeBigEndian(stanzas.length, 2),
    ...stanzas.flatMap(({ schemeId, wrapped }) => [
      encodeBigEndian(schemeId, 1),
      encodeBigEndian(wrapped.length, 2),
      wrapped,
    ]),
  ]);

/** A header has one encoding, so `writeHeader` of the result gives the bytes that were read. */
export async function readHeader(source: ByteReader): Promise<Stanza[]> {
  const readExactly = (length: number) =>
    source.readExactly(length, () => new OpenError("header", "the header is cut short"));
  if (!isEqualInConstantTime(await readExactly(MAGIC.length), MAGIC)) {
    throw new OpenError("header", "this is not version 1 of the format");
  }
  const stanzaCount = decodeBigEndian(await readExactly(2));
  if (stanzaCount < 1 || stanzaCount > MAX_STANZAS)
    throw new OpenError("header", `invalid stanza count ${stanzaCount}`);
  const stanzas: Stanza[] = [];
  while (stanzas.length < stanzaCount) {
    const schemeId = decodeBigEndian(await readExactly(1));
    const length = decodeBigEndian(await readExactly(2));
    if (length > MAX_STANZA_BYTES) throw new OpenError("header", "a stanza is over 2 KiB");
    stanzas.push({ schemeId, wrapped: await readExactly(length) });
  }
  return stanzas;
}
