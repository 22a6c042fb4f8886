import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { concatBytes } from "../src/lib/format/bytes";
import { downloadRange } from "../src/web-reader/link/download";

const CONTENT = Uint8Array.from({ length: 1000 }, (_, index) => index % 251);

type Step = Response | "offline" | { length: number; end: "error" | "stall" | "close" };

/** Answers each request with the next of `steps`, or the last. Returns the requested offsets. */
function stubServer(...steps: Step[]): number[] {
  const offsets: number[] = [];
  vi.stubGlobal("fetch", async (_url: string, { headers, signal }: RequestInit) => {
    const start = Number(/\d+/.exec((headers as { Range: string }).Range));
    const step = steps[offsets.push(start) - 1] ?? (steps.at(-1) as Step);
    if (step === "offline") throw new TypeError("Failed to fetch");
    if (step instanceof Response) return step;
    const body = new ReadableStream({
      start(controller) {
        controller.enqueue(CONTENT.slice(start, start + step.length));
        signal?.addEventListener("abort", () => controller.error(signal.reason));
      },
      pull(controller) {
        if (step.end === "close") controller.close();
        if (step.end === "error") controller.error(new TypeError("network error"));
      },
    });
    const range = `bytes ${start}-${CONTENT.length - 1}/${CONTENT.length}`;
    return new Response(body, { status: 206, headers: { "Content-Range": range } });
  });
  return offsets;
}

async function runDownload() {
  const result = Array.fromAsync(downloadRange("url", 0, CONTENT.length, () => {})).then(
    concatBytes,
    (error) => error.message,
  );
  await vi.runAllTimersAsync();
  return result;
}

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers().unstubAllGlobals());

test("a download resumes at its offset after each kind of failure", async () => {
  const offsets = stubServer(
    { length: 100, end: "error" },
    "offline",
    new Response(null, { status: 503 }),
    new Response(CONTENT), // from a proxy that ignores Range
    { length: 200, end: "stall" },
    { length: 300, end: "close" },
    { length: 400, end: "close" },
  );
  expect(await runDownload()).toEqual(CONTENT);
  expect(offsets).toEqual([0, 100, 100, 100, 100, 300, 600]);
});

test.each([
  [Response.json({ detail: "withdrawn" }, { status: 410 }), "linkWithdrawn"],
  [Response.json({ detail: "expired" }, { status: 410 }), "linkExpired"],
  ["offline" as const, "linkUnavailable"],
])("a download that cannot resume fails with its cause (%#)", async (step, expected) => {
  stubServer({ length: 100, end: "error" }, step);
  expect(await runDownload()).toBe(expected);
});
