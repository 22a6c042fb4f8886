/** Exposes the format to tests/fuzz as a process: one JSON request and response per line. */

import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { AccessCode } from "../../src/lib/format/access-code";
import { readBytes } from "../../src/lib/format/bytes";
import { OpenError } from "../../src/lib/format/errors";
import { openMessage } from "../../src/lib/format/open";
import { extractContainer, NotSealedError } from "../../src/lib/format/outer";
import { expandPieces } from "../../src/lib/format/pieces";
import { getVerdict } from "../../src/lib/format/verdict";
import { readKeyFile } from "../../src/lib/keys/key-file";
import type { SecretKey } from "../../src/lib/keys/secret-key";
import { parserCalls } from "./fuzzed-parsers";

interface FuzzRequest {
  call: keyof typeof calls;
  input: string;
  key: string;
  code: string;
  addresses: string[];
}

const keyDirectory = process.argv.at(-1);
const keys = new Map<string, readonly SecretKey[]>();

async function loadKeys(name: string) {
  const readBlob = () => new Blob([readFileSync(`${keyDirectory}/${name}.key`)]);
  const loaded = keys.get(name) ?? (await readKeyFile(readBlob())).keys;
  keys.set(name, loaded);
  return loaded;
}

const calls = {
  ...parserCalls,

  async open(input: Blob, { key, code, addresses }: FuzzRequest) {
    const credentials = key === "code" ? [AccessCode.parse(code)] : await loadKeys(key);
    const opened = await openMessage(input, credentials, { addresses });
    const message = await readBytes(await expandPieces(opened.pieces));
    return {
      outcome: getVerdict(opened, "trusted").verified ? "verified" : "unverified",
      sha256: createHash("sha256").update(message).digest("hex"),
      signer: opened.signer.fingerprint,
      author: opened.author ?? null,
    };
  },

  async containerIn(input: Blob) {
    const hash = createHash("sha256");
    for await (const block of await extractContainer(input)) hash.update(block);
    return { outcome: "found", sha256: hash.digest("hex") };
  },
};

async function handleRequest(request: FuzzRequest) {
  try {
    return await calls[request.call](new Blob([Buffer.from(request.input, "base64")]), request);
  } catch (error) {
    if (error instanceof NotSealedError && request.call !== "open")
      return { outcome: "not sealed" };
    if (error instanceof OpenError) return { outcome: error.stage };
    return { threw: error instanceof Error ? error.stack : String(error) };
  }
}

createInterface({ input: process.stdin }).on("line", async (line) => {
  const response = await handleRequest(JSON.parse(line));
  console.log(JSON.stringify({ ...response, peakBytes: process.resourceUsage().maxRSS * 1024 }));
});
