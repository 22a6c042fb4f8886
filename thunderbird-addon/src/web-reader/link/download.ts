/** Downloads a range of a link's container, and resumes wherever the connection fails. */

import type { Bytes } from "../../lib/format/bytes";

export type LinkFailure = "linkUnknown" | "linkExpired" | "linkWithdrawn" | "linkUnavailable";

export interface LinkMetadata {
  readonly size: number;
  readonly messageId: string;
}

export interface DownloadStatus {
  readonly offset: number;
  readonly isRetrying: boolean;
}

/** Its message is the failure, as only that reaches the page. */
class LinkError extends Error {
  constructor(readonly failure: LinkFailure) {
    super(failure);
  }
}

const PARTIAL_CONTENT = 206;
const NOT_FOUND = 404;
const GONE = 410;
const STALL_TIMEOUT_MS = 30_000;
const FIRST_RETRY_DELAY_MS = 250;
const MAX_RETRY_DELAY_MS = 5000;
// A phone may be offline for minutes, and a failure discards what was downloaded.
const MAX_OUTAGE_MS = 600_000;

/** Throws a `LinkError` only if a retry cannot help. */
async function requestRange(url: string, start: number, stop: number, signal: AbortSignal) {
  const headers = { Range: `bytes=${start}-${stop - 1}` };
  const response = await fetch(url, { headers, signal, cache: "no-store", credentials: "omit" });
  if (response.status === NOT_FOUND) throw new LinkError("linkUnknown");
  if (response.status === GONE) {
    const { detail } = await response.json();
    throw new LinkError(detail === "withdrawn" ? "linkWithdrawn" : "linkExpired");
  }
  const [, first, size] =
    /^bytes (\d+)-\d+\/(\d+)$/.exec(response.headers.get("Content-Range") ?? "") ?? [];
  if (response.status !== PARTIAL_CONTENT || Number(first) !== start || !response.body)
    throw new Error(`unexpected response ${response.status} for offset ${start}`);
  return { body: response.body, size: Number(size), headers: response.headers };
}

export async function fetchMetadata(url: string): Promise<LinkMetadata> {
  const { body, size, headers } = await requestRange(
    url,
    0,
    1,
    AbortSignal.timeout(STALL_TIMEOUT_MS),
  );
  await body.cancel();
  return { size, messageId: headers.get("Twinseal-Message-ID") ?? "" };
}

/** Yields what one request receives. */
async function* readResponse(url: string, start: number, stop: number): AsyncGenerator<Bytes> {
  const controller = new AbortController();
  async function runWithTimeout<Result>(promise: Promise<Result>): Promise<Result> {
    const timer = setTimeout(() => controller.abort(), STALL_TIMEOUT_MS);
    return promise.finally(() => clearTimeout(timer));
  }
  try {
    const { body } = await runWithTimeout(requestRange(url, start, stop, controller.signal));
    for (const reader = body.getReader(); ;) {
      const { value } = await runWithTimeout(reader.read());
      if (!value) return;
      yield value;
    }
  } finally {
    controller.abort();
  }
}

/** Each block has a buffer of its own. */
export async function* downloadRange(
  url: string,
  start: number,
  stop: number,
  onStatus: (status: DownloadStatus) => void,
): AsyncGenerator<Bytes, undefined> {
  let offset = start;
  let [outageMs, delayMs] = [0, FIRST_RETRY_DELAY_MS];
  while (offset < stop) {
    try {
      for await (const chunk of readResponse(url, offset, stop)) {
        [outageMs, delayMs] = [0, FIRST_RETRY_DELAY_MS];
        offset += chunk.length;
        onStatus({ offset, isRetrying: false });
        yield chunk.length === chunk.buffer.byteLength ? chunk : chunk.slice();
      }
    } catch (error) {
      if (error instanceof LinkError) throw error;
    }
    if (offset >= stop) return;
    if (outageMs >= MAX_OUTAGE_MS) throw new LinkError("linkUnavailable");
    onStatus({ offset, isRetrying: true });
    await new Promise((resolve) => setTimeout(resolve, delayMs));
    [outageMs, delayMs] = [outageMs + delayMs, Math.min(2 * delayMs, MAX_RETRY_DELAY_MS)];
  }
}
