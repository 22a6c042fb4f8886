import { expect, test } from "vitest";
import { AccessCode, InvalidCodeError } from "../src/lib/format/access-code";
import { parseDate } from "../src/lib/format/dates";
import { readKeyFile } from "../src/lib/keys/key-file";
import { type Case, getOutcome } from "./support/outcome";
import { readVectorBlob, readVectorFile } from "./support/vectors";

const index: {
  trusted: string[];
  cases: (Case & { file: string; key?: string; expect: string; sha256?: string })[];
  codes: { typed: string; code?: string; token?: string; handle?: string }[];
  key_files: { file: string; passphrase: string; expect: string }[];
  dates: { text: string; time?: number }[];
} = JSON.parse(readVectorFile("index.json").toString());
const trusted = index.trusted.map((name) => readVectorFile(`keys/${name}`).toString());

test.each(index.cases)("$file is $expect", async (vector) => {
  const input = readVectorBlob(`cases/${vector.file}`);
  const key = vector.key ? readVectorBlob(`keys/${vector.key}`) : new Blob();
  const outcome = await getOutcome(input, key, trusted, vector);
  expect(outcome).toEqual({ expect: vector.expect, sha256: vector.sha256 });
});

test.each(index.codes)(
  "AccessCode.parse matches the vector for $typed",
  async ({ typed: input, ...expected }) => {
    if (!expected.code) return expect(() => AccessCode.parse(input)).toThrow(InvalidCodeError);
    const code = AccessCode.parse(input);
    const actual = {
      code: code.text,
      token: await code.deriveToken(),
      handle: await code.deriveHandle(),
    };
    expect(actual).toEqual(expected);
  },
);

test.each(index.key_files)("the key file $file is $expect", async (vector) => {
  const reading = readKeyFile(readVectorBlob(`key_files/${vector.file}`), vector.passphrase);
  if (vector.expect === "valid") expect((await reading).keys[0].public.name).toBe("bob@a.test");
  else await expect(reading).rejects.toThrow("a JSON member is duplicated");
});

test.each(index.dates)("parseDate matches the vector for $text", ({ text, time }) => {
  expect(parseDate(text)).toBe(time);
});
