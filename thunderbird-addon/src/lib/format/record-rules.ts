import { type Bytes, decodeLatin1, LF } from "./bytes";
import { getMaxRecordCount, MAX_HEADERS_BYTES } from "./limits";
import { getBytesPerLine, type RunShape } from "./pieces";

/** Validates a record sequence. Writers use it too, so that everything they seal can be opened. */
export class RecordValidator {
  readonly #createError: (reason: string) => Error;
  #recordCount = 0;
  #inBody = false;
  #headersBytes = 0;
  #headersTail = "\n";
  #atLineStart = false;
  #run: (RunShape & { complete: boolean }) | undefined;

  constructor(createError: (reason: string) => Error) {
    this.#createError = createError;
  }

  /** `plaintextBytes` is the plaintext length up to the end of this record. */
  checkRecord(data: Bytes, run: RunShape | undefined, plaintextBytes: number): void {
    if (++this.#recordCount > getMaxRecordCount(plaintextBytes))
      throw this.#createError("too many records");
    if (run) this.#checkRun(data, run);
    else if (!this.#inBody) this.#checkHeaders(data);
    this.#run = run && { ...run, complete: data.length % getBytesPerLine(run) > 0 };
    this.#atLineStart = Boolean(run) || data.at(-1) === LF;
  }

  #checkHeaders(data: Bytes): void {
    const text = this.#headersTail + decodeLatin1(data);
    const match = /\n\r?\n/.exec(text);
    const end = match ? match.index + match[0].length : text.length;
    this.#headersBytes += end - this.#headersTail.length;
    this.#headersTail = text.slice(-2);
    this.#inBody = Boolean(match);
    if (this.#headersBytes > MAX_HEADERS_BYTES)
      throw this.#createError("the headers are over 1 MiB");
  }

  #checkRun(data: Bytes, { width, lineEnd }: RunShape): void {
    if (width % 4 || width < 16 || width > 996 || !data.length) {
      throw this.#createError("a run is empty or has an invalid width");
    }
    if (!this.#inBody || !this.#atLineStart)
      throw this.#createError("a run starts in the headers or mid-line");
    const previousRun = this.#run;
    if (
      previousRun &&
      (previousRun.complete || previousRun.width !== width || previousRun.lineEnd !== lineEnd)
    ) {
      throw this.#createError("a run follows a padded run, or one of another shape");
    }
  }
}
