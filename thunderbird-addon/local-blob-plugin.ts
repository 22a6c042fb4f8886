/** The only code that depends on postal-mime's file names. See src/lib/mime/local-blob.ts. */

import { readFileSync } from "node:fs";
import { basename, resolve } from "node:path";
import type { Plugin } from "esbuild";

const DECODER_FILES = ["chunk-writer.js", "pass-through-decoder.js"];
const LOCAL_BLOB_PATH = resolve(import.meta.dirname, "src/lib/mime/local-blob.ts");

/** Fails any build that bundles postal-mime, unless exactly `DECODER_FILES` construct a Blob. */
export const localBlobPlugin: Plugin = {
  name: "local-blob",
  setup({ onLoad, onEnd }) {
    const patchedFiles: string[] = [];
    let isBundled = false;
    onLoad({ filter: /node_modules[\\/]postal-mime[\\/].*\.js$/ }, ({ path }) => {
      isBundled = true;
      const source = readFileSync(path, "utf8");
      if (!source.includes("new Blob(")) return undefined;
      patchedFiles.push(basename(path));
      const header = `import { LocalBlob as Blob } from ${JSON.stringify(LOCAL_BLOB_PATH)};`;
      return { contents: `${header}\n${source}` };
    });
    onEnd(() => {
      const [actual, expected] = [patchedFiles.toSorted().join(), DECODER_FILES.join()];
      if (!isBundled || actual === expected) return undefined;
      const text = `postal-mime constructs a Blob in [${actual}], expected [${expected}]`;
      return { errors: [{ text }] };
    });
  },
};
