import { expect, test } from "vitest";
import { getGatewayCodeSender } from "../src/addon/reading/gateway-result";
import type { DirectoryDocument } from "../src/lib/directory/document";
import { getReplyVerdict, parseReplyCertificate } from "../src/lib/directory/replies";
import { type PublicKey, parsePublicKey } from "../src/lib/keys/public-key";
import { generateAnonymousKey } from "../src/lib/keys/secret-key";
import { signStatement } from "../src/lib/keys/statement";
import { parseMailboxes } from "../src/lib/mime/parse";
import {
  buildQuote,
  buildReferences,
  buildSubject,
  selectRecipients,
} from "../src/web-reader/reply/draft";

const SESSION = {
  holder: "erin@c.test",
  sender: "alice@a.test",
  addresses: ["alice@a.test", "bob@a.test", "desk@a.test"],
  max_bytes: 1,
};

function selectAddresses(fields: Record<string, string>, isReplyAll = false) {
  const parseField = (name: string) => parseMailboxes(fields[name] ?? "");
  const mail = {
    from: parseField("from"),
    replyTo: parseField("replyTo"),
    to: parseField("to"),
    cc: parseField("cc"),
  };
  const { to, cc, omitted } = selectRecipients(mail, SESSION, isReplyAll);
  return [to.map(({ address }) => address), cc.map(({ address }) => address), omitted];
}

test("a reply follows Reply-To only to an address that it can reach", () => {
  const from = "Alice@A.test";
  expect(selectAddresses({ from, replyTo: "desk@a.test" })).toEqual([["desk@a.test"], [], []]);
  expect(selectAddresses({ from, replyTo: "x@d.test" })).toEqual([
    ["alice@a.test"],
    [],
    ["x@d.test"],
  ]);
  expect(selectAddresses({ from: "sales@a.test" })[0]).toEqual(["alice@a.test"]);
});

test("a reply to all leaves out the holder and duplicates, and lists outsiders", () => {
  const fields = {
    from: "alice@a.test",
    to: "ERIN@c.test, bob@a.test",
    cc: "Team: bob@a.test, desk@a.test;, fay@c.test, alice@a.test",
  };
  expect(selectAddresses(fields, true)).toEqual([
    ["alice@a.test", "bob@a.test"],
    ["desk@a.test"],
    ["fay@c.test"],
  ]);
  expect(selectAddresses(fields)).toEqual([["alice@a.test"], [], []]);
});

test("the subject, quote and references stay bounded", () => {
  expect(["Plan", "RE: re:Plan"].map(buildSubject)).toEqual(["Re: Plan", "Re: Plan"]);
  expect(buildQuote("A wrote:", "a\r\n\r\n> b\r\n")).toBe("\n\nA wrote:\n> a\n>\n>> b\n");
  expect(buildQuote("", "x".repeat(200_000))).toMatch(/^\s*> x{100000}\n> \[…\]\n$/);
  const references = Array.from({ length: 50 }, (_, index) => `<${index}@a>`);
  const ids = buildReferences({ references, inReplyTo: [], messageId: "<inner@a>" }, "<outer@a>");
  expect([ids.length, ids[0], ...ids.slice(-2)]).toEqual([30, "<0@a>", "<outer@a>", "<inner@a>"]);
});

test("a certificate counts only from the own directory, for its key, author, reader and time", async () => {
  const generateKey = generateAnonymousKey;
  const [own, partner, signer] = [await generateKey(), await generateKey(), await generateKey()];
  const domains = new Map([
    ["a.test", [own.public.token]],
    ["b.test", [partner.public.token]],
  ]);
  const document = { own: ["a.test"], domains } as unknown as DirectoryDocument;
  async function isVerified(changes: object, issuer = own) {
    const { holder, sender } = SESSION;
    const { fingerprint, token } = signer.public;
    const claims = { fingerprint, holder, sender, until: 1000, recipients: [sender], ...changes };
    const text = await signStatement("twinseal-reply-certificate-v1", claims, issuer.jwks.identity);
    const certificate = parseReplyCertificate(await parsePublicKey(`${token}~${text}`));
    const opened = {
      author: holder,
      times: { written: 900, received: 950 },
      openedWith: { name: sender } as PublicKey,
    };
    return certificate && (await getReplyVerdict(document, certificate, opened))?.verified;
  }
  expect(await isVerified({})).toBe(true);
  expect(await isVerified({ recipients: undefined })).toBe(true);
  expect(await isVerified({}, partner)).toBeUndefined();
  expect(await isVerified({ fingerprint: own.public.fingerprint })).toBeUndefined();
  expect(await isVerified({ holder: "fay@c.test" })).toBe(false);
  expect(await isVerified({ recipients: ["bob@a.test"] })).toBe(false);
  expect(await isVerified({ until: 800 })).toBe(false);
});

test("the gateway's result names the code's sender", () => {
  const readSender = (properties: string) => {
    const text = `Authentication-Results: a.test;\r\n\ttwinseal=pass\r\n\treason="x"\r\n\t${properties}header.from=erin@c.test\r\n\r\n`;
    return getGatewayCodeSender({ text, length: text.length });
  };
  expect(readSender("policy.auth=access-code\r\n\tpolicy.code-sender=alice@a.test\r\n\t")).toBe(
    "alice@a.test",
  );
  expect(readSender("")).toBeUndefined();
});
