import { readFileSync } from "node:fs";
import { readKeyFile } from "../../src/lib/keys/key-file";

export const readVectorFile = (path: string) =>
  readFileSync(new URL(`../../../tests/vectors/${path}`, import.meta.url));

export const readVectorBlob = (path: string) => new Blob([new Uint8Array(readVectorFile(path))]);

export const readVectorKey = async (name: string) =>
  (await readKeyFile(readVectorBlob(`keys/${name}.key`))).keys[0];
