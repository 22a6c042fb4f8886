import { type Bytes, concatBytes, type Data, getSize, readBytes } from "./bytes";

export type Blocks = AsyncIterable<Bytes>;

/** Reads one block ahead, so that I/O overlaps with the caller's processing. */
export async function* readBlocks(data: Data, size: number): Blocks {
  const total = getSize(data);
  const readBlock = (offset: number) =>
    suppressUnhandledRejection(readBytes(data.slice(offset, offset + size)));
  let next = readBlock(0);
  for (let offset = 0; offset < total; offset += size) {
    const block = await next;
    if (block.length !== Math.min(size, total - offset)) {
      throw new Error("a file changed while it was being read");
    }
    if (offset + size < total) next = readBlock(offset + size);
    yield block;
  }
}

/** For a prefetch: `promise` still rejects when awaited, but is never an unhandled rejection. */
export function suppressUnhandledRejection<T>(promise: Promise<T>): Promise<T> {
  promise.catch(() => {});
  return promise;
}

/** Reads requested byte counts from blocks of arbitrary size. */
export class ByteReader {
  readonly #blocks: AsyncIterator<Bytes>;
  #buffer: Bytes = new Uint8Array();

  constructor(blocks: Blocks) {
    this.#blocks = blocks[Symbol.asyncIterator]();
  }

  /** Returns fewer than `length` bytes only at the end of the input. */
  async readUpTo(length: number): Promise<Bytes> {
    const parts: Bytes[] = [];
    let remaining = length;
    while (remaining > this.#buffer.length) {
      if (this.#buffer.length) parts.push(this.#buffer);
      remaining -= this.#buffer.length;
      const next = await this.#blocks.next();
      this.#buffer = next.done ? new Uint8Array() : next.value;
      if (next.done) return concatBytes(parts);
    }
    const last = this.#buffer.subarray(0, remaining);
    this.#buffer = this.#buffer.subarray(remaining);
    return parts.length ? concatBytes([...parts, last]) : last;
  }

  async readExactly(length: number, createError: () => Error): Promise<Bytes> {
    const bytes = await this.readUpTo(length);
    if (bytes.length < length) throw createError();
    return bytes;
  }
}
