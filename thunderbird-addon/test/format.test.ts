import { describe, expect, test } from "vitest";
import { AccessCode } from "../src/lib/format/access-code";
import { canonicalizeAddress } from "../src/lib/format/address";
import { encodeUtf8, KIB, MIB, readBytes } from "../src/lib/format/bytes";
import { KeyError, OpenError, PassphraseError } from "../src/lib/format/errors";
import { readHeader } from "../src/lib/format/header";
import { openMessage } from "../src/lib/format/open";
import { expandPieces, type Piece } from "../src/lib/format/pieces";
import { sealMessage } from "../src/lib/format/seal";
import { ByteReader, readBlocks } from "../src/lib/format/streams";
import { encryptKeyring, readKeyFile } from "../src/lib/keys/key-file";
import { createSeededRandom } from "./support/seeded-random";
import { readVectorBlob, readVectorFile, readVectorKey } from "./support/vectors";

const [alice, bob] = [await readVectorKey("alice"), await readVectorKey("bob-hybrid")];
const toBob = [{ key: bob.public, address: bob.public.name }];
const headerPiece = { data: new Blob(["From: alice@a.test\r\n\r\n"]) };
const expandToHex = async (pieces: readonly Piece[]) =>
  Buffer.from(await readBytes(await expandPieces(pieces))).toString("hex");

test.each([
  ["Bob+News@BÜCHER.example", "bob+news@xn--bcher-kva.example"],
  ["a@faß.example", "a@xn--fa-hia.example"],
  ["a@ü.123", "a@xn--tda.123"],
  ['"Bob"@a.test', "bob@a.test"],
  ['"B\\ob \\"x\\""@a.test', '"bob \\"x\\""@a.test'],
  ["É@a.test", "É@a.test"],
  ["a b@a.test", undefined],
  ["a..b@a.test", undefined],
  ['""@a.test', undefined],
  ["a\u200b@a.test", undefined],
  ["a@a.test.", undefined],
  ["a@-a.test", undefined],
  ["a@ü.test/x", undefined],
  ["a@%61ü.test", undefined],
  [`${"a".repeat(250)}@a.test`, undefined],
])("canonicalizeAddress normalizes or rejects %s", (address, canonical) => {
  expect(canonicalizeAddress(address)).toBe(canonical);
});

describe("sealing", () => {
  const edge = MIB - headerPiece.data.size - alice.public.text.length - 9;
  const sizes = [1, 16 * KIB, edge - 69, edge - 1, edge, edge + 1];

  test.each(sizes)("%i bytes round-trip across chunk and segment boundaries", async (size) => {
    const message = [
      { data: new Blob([headerPiece.data, createSeededRandom(size).getBytes(size)]) },
    ];
    const opened = await openMessage(await sealMessage(message, alice, toBob), [bob]);
    expect(await expandToHex(opened.pieces)).toBe(await expandToHex(message));
  });

  test("a flipped bit raises OpenError", async () => {
    const sealed = await readBytes(await sealMessage([headerPiece], alice, toBob));
    const random = createSeededRandom(1);
    for (let round = 0; round < 60; round++) {
      const [altered, index] = [sealed.slice(), random.getInteger(sealed.length)];
      altered.set([(sealed[index] ?? 0) ^ (1 << random.getInteger(8))], index);
      await expect(openMessage(new Blob([altered]), [bob])).rejects.toBeInstanceOf(OpenError);
    }
  });

  test.each(["hybrid", "post-quantum"])("%s decoys look like the real stanza", async (scheme) => {
    const { public: key } = await readVectorKey(`bob-${scheme}`);
    const sealed = await sealMessage([headerPiece], alice, [{ key, address: key.name }]);
    const stanzas = await readHeader(new ByteReader(readBlocks(sealed, MIB)));
    expect(stanzas).toHaveLength(8);
    expect(
      new Set(stanzas.map((stanza) => `${stanza.schemeId} ${stanza.wrapped.length}`)).size,
    ).toBe(1);
  });

  test("recovery keys are not counted as recipients, but as stanzas", async () => {
    const recovery = { key: (await readVectorKey("recovery")).public, address: "a.test" };
    const recipients = Array(1000).fill({ key: AccessCode.generate(), address: "" });
    const sealWithRecoveryKeys = (count: number) =>
      sealMessage([headerPiece], alice, [...recipients, ...Array(count).fill(recovery)]);
    expect(
      await readHeader(new ByteReader(readBlocks(await sealWithRecoveryKeys(24), MIB))),
    ).toHaveLength(1024);
    await expect(sealWithRecoveryKeys(25)).rejects.toThrow("1,024");
  });

  test("small pieces stay out of Blobs, and all round-trip", async () => {
    const run = { width: 76, lineEnd: "\n" } as const;
    const runs = [600, 64 * KIB - 1, 64 * KIB, MIB + 600].map((size) =>
      createSeededRandom(size).getBytes(size),
    );
    const message = [
      headerPiece,
      ...runs.flatMap((data) => [{ data, run }, { data: encodeUtf8("-\n") }]),
    ];
    const { pieces } = await openMessage(await sealMessage(message, alice, toBob), [bob]);
    const inBlobs = pieces.filter((piece) => piece.run).map(({ data }) => data instanceof Blob);
    expect(inBlobs).toEqual([false, false, true, true]);
    expect(await expandToHex(pieces)).toBe(await expandToHex(message));
  });

  test("sealMessage rejects exceeded limits and weak or expired keys", async () => {
    const longHeaders = [{ data: new Blob([`Subject: ${"x".repeat(MIB)}`]) }];
    await expect(sealMessage(longHeaders, alice, toBob)).rejects.toThrow("1 MiB");
    await expect(sealMessage([headerPiece], alice, [])).rejects.toThrow("1 to 1,000");
    const tooMany = Array.from({ length: 1001 }, () => toBob).flat();
    await expect(sealMessage([headerPiece], alice, tooMany)).rejects.toThrow("1 to 1,000");
    const { public: key } = await readVectorKey("bob-ecc");
    await expect(sealMessage([headerPiece], alice, [{ key, address: "" }])).rejects.toThrow(
      "one layer",
    );
    const expired = [{ key: { ...bob.public, expires: 1 }, address: "" }];
    await expect(sealMessage([headerPiece], alice, expired)).rejects.toThrow("expired");
  });
});

describe("key files", () => {
  test("encryptKeyring rejects a keyring over the size limit", async () => {
    const keyring = { keys: [alice], otherMembers: { x: "x".repeat(3 * MIB) } } as const;
    await expect(encryptKeyring(keyring, "passphrase")).rejects.toThrow("4 MiB");
  });

  const text = readVectorFile("keys/locked.key").toString();

  test.each([
    ["a byte order mark", Buffer.from(`\ufeff${text}`)],
    ["wrapped lines", Buffer.from(text.replace(/.{70}/g, "$&\r\n"))],
  ])("readKeyFile accepts %s", async (_, saved) => {
    const { keys } = await readKeyFile(new Blob([new Uint8Array(saved)]), "correct ho\u0302rse");
    expect(keys[0].public.name).toBe("bob@a.test");
  });

  test("readKeyFile rejects UTF-16 and names the cause", async () => {
    const saved = new Uint8Array(Buffer.from(`\ufeff${text}`, "utf16le"));
    await expect(readKeyFile(new Blob([saved]))).rejects.toThrow("UTF-8");
  });

  test("readKeyFile distinguishes a wrong passphrase from a wrong file", async () => {
    await expect(readKeyFile(new Blob([text]), "no")).rejects.toBeInstanceOf(PassphraseError);
    const wrongFile = await readKeyFile(readVectorBlob("keys/alice.key.pub")).catch(
      (error) => error,
    );
    expect(wrongFile.constructor).toBe(KeyError);
  });

  test("encryptKeyring preserves unknown members", async () => {
    const encrypted = await encryptKeyring({ keys: [bob], otherMembers: { later: [1] } }, "x");
    expect((await readKeyFile(new Blob([encrypted]), "x")).otherMembers).toEqual({ later: [1] });
  });
});
