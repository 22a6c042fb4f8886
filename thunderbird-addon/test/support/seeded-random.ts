import { createCipheriv } from "node:crypto";

/** A deterministic generator of bytes and integers for `seed`. */
export function createSeededRandom(seed: number) {
  const key = Buffer.alloc(16);
  key.writeUInt32BE(seed);
  const stream = createCipheriv("aes-128-ctr", key, key);
  const getBytes = (length: number) => new Uint8Array(stream.update(Buffer.alloc(length)));
  return {
    getBytes,
    getInteger: (limit: number) => Buffer.from(getBytes(4)).readUInt32BE() % limit,
  };
}
