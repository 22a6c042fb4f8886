import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { KeyError } from "../src/lib/format/errors";
import { readKeyFile } from "../src/lib/keys/key-file";

test.each([
  ["x", "not.base64url"],
  ["crv", "P-384"],
  ["kty", "RSA"],
])("a key file whose secret JWK has a wrong %s is rejected", async (member, value) => {
  const path = new URL("../../tests/vectors/keys/alice.key", import.meta.url);
  const file = JSON.parse(readFileSync(path, "utf8"));
  file.keys[0].sign[member] = value;
  await expect(readKeyFile(new Blob([JSON.stringify(file)]))).rejects.toThrow(KeyError);
});
