/** Derives a reply's recipients, subject, quote and thread from the inner headers. */

import { canonicalizeAddress } from "../../lib/format/address";
import { MAX_RECIPIENTS, MAX_REPLY_RECIPIENTS } from "../../lib/format/limits";
import type { Mailbox } from "../../lib/mime/header-text";
import type { Mail } from "../../lib/mime/parse";

// A text area that holds more is slow to type in.
const MAX_QUOTE_CHARACTERS = 100_000;
const MAX_REFERENCES = 30;
const MAX_SUBJECT_CHARACTERS = 1000;

/** The response of /v1/replies/sessions. */
export interface ReplySession {
  readonly holder: string;
  readonly sender: string;
  readonly addresses: readonly string[];
  readonly max_bytes: number;
}

export interface ReplyRecipients {
  readonly from: Mailbox;
  readonly to: readonly Mailbox[];
  readonly cc: readonly Mailbox[];
  /** Addresses that ordinary mail would have gone to, and this reply cannot. */
  readonly omitted: readonly string[];
}

export interface ReplyContent extends Omit<ReplyRecipients, "omitted"> {
  readonly subject: string;
  readonly text: string;
  readonly files: readonly File[];
  /** The last one is the message that is answered. */
  readonly references: readonly string[];
}

type AddressFields = Pick<Mail, "from" | "replyTo" | "to" | "cc">;

export const listAddresses = ({ from, replyTo, to, cc }: AddressFields): string[] =>
  [
    ...new Set(
      [from, replyTo, to, cc].flat().flatMap(({ address }) => canonicalizeAddress(address) ?? []),
    ),
  ].slice(0, MAX_RECIPIENTS);

/** RFC 5322, 3.6.3, within the addresses that the server allows. */
export function selectRecipients(
  mail: AddressFields,
  { holder, sender, addresses }: ReplySession,
  isReplyAll: boolean,
): ReplyRecipients {
  const seen = new Set([holder]);
  const omitted: string[] = [];
  let count = 0;
  const selectReachable = (mailboxes: readonly Mailbox[]) =>
    mailboxes.flatMap(({ name, address: written }) => {
      const address = canonicalizeAddress(written) ?? written;
      if (!address || seen.has(address)) return [];
      seen.add(address);
      if (addresses.includes(address) && count++ < MAX_REPLY_RECIPIENTS) return [{ name, address }];
      omitted.push(address);
      return [];
    });
  let to: Mailbox[] = [];
  for (const authors of [mail.replyTo, mail.from, [{ name: "", address: sender }]])
    if (!to.length) to = selectReachable(authors);
  if (isReplyAll) to.push(...selectReachable(mail.to));
  const cc = isReplyAll ? selectReachable(mail.cc) : [];
  const own = [...mail.to, ...mail.cc].find(
    ({ address }) => canonicalizeAddress(address) === holder,
  );
  const from = { name: own?.name ?? "", address: holder };
  return to.length ? { from, to, cc, omitted } : { from, to: cc, cc: [], omitted };
}

/** RFC 5322, 3.6.5: one "Re: " is enough. */
export const buildSubject = (subject: string): string =>
  `Re: ${subject.slice(0, MAX_SUBJECT_CHARACTERS).replace(/^(?:\s*re:)*\s*/i, "")}`;

export function buildQuote(attribution: string, text: string): string {
  const quoted =
    text.length > MAX_QUOTE_CHARACTERS ? `${text.slice(0, MAX_QUOTE_CHARACTERS)}\n[…]` : text;
  const lines = quoted.trim().split(/\r\n?|\n/);
  const prefixLine = (line: string) => (/^(?:>|$)/.test(line) ? `>${line}` : `> ${line}`);
  return `\n\n${attribution}\n${lines.map(prefixLine).join("\n")}\n`;
}

/** RFC 5322, 3.6.4. Without the bridge, the sender's Sent copy is indexed by `outerId`. */
export function buildReferences(
  { references, inReplyTo, messageId }: Pick<Mail, "references" | "inReplyTo" | "messageId">,
  outerId: string | undefined,
): string[] {
  const parents = references.length ? references : inReplyTo;
  const ids = [...new Set([...parents, outerId ?? [], messageId ?? []].flat())];
  return ids.toSpliced(1, Math.max(ids.length - MAX_REFERENCES, 0));
}
