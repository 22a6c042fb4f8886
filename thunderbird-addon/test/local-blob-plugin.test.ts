import { cpSync, mkdtempSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { build } from "esbuild";
import { afterEach, beforeEach, expect, test } from "vitest";
import { localBlobPlugin } from "../local-blob-plugin";

let directory: string;
const getModulePath = (name: string) => join(directory, "node_modules/postal-mime/dist/esm", name);

const bundlePostalMime = () =>
  build({
    stdin: { contents: 'export { default } from "postal-mime";', resolveDir: directory },
    bundle: true,
    write: false,
    logLevel: "silent",
    plugins: [localBlobPlugin],
  });

beforeEach(() => {
  directory = mkdtempSync(join(tmpdir(), "twinseal-"));
  const installed = new URL("../node_modules/postal-mime", import.meta.url);
  cpSync(installed, join(directory, "node_modules/postal-mime"), { recursive: true });
});
afterEach(() => rmSync(directory, { recursive: true }));

test("the plugin replaces every Blob that postal-mime constructs", async () => {
  const bundle = (await bundlePostalMime()).outputFiles[0]?.text;
  expect(bundle?.match(/new \w*Blob\(/g)).toEqual(["new LocalBlob(", "new LocalBlob("]);
});

test("the build fails if a postal-mime decoder moves to another file", async () => {
  renameSync(getModulePath("chunk-writer.js"), getModulePath("moved.js"));
  writeFileSync(getModulePath("chunk-writer.js"), 'export { default } from "./moved.js";');
  await expect(bundlePostalMime()).rejects.toThrow("constructs a Blob in [moved.js,");
});
