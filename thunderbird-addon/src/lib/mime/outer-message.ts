/** Builds the outer message around a container, as core/twinseal/mail/outer.py does. */

import { type Bytes, CR, encodeUtf8, getRandomBytes, LF } from "../format/bytes";
import { readHeaders } from "../format/fields";
import { CONTAINER_NAME, SEALED_SUBJECT } from "../format/outer";
import type { Piece } from "../format/pieces";
import { type Blocks, ByteReader } from "../format/streams";

const CRLF = "\r\n";
const LINE_CHARACTERS = 76;
const LINE_BYTES = (LINE_CHARACTERS / 4) * 3;
const LINES_PER_BLOCK = 32_768;

/** Needed for delivery, replies, threading and receipts. */
const COPIED_FIELDS = [
  ...["from", "sender", "reply-to", "to", "cc", "date", "auto-submitted"],
  ...["message-id", "in-reply-to", "references"],
  ...["disposition-notification-to", "return-receipt-to"],
];
/** Thunderbird reads these from a draft or a queued message, and strips them before it sends. */
const STORAGE_FIELDS = ["fcc", "x-identity-key", "x-account-key", "x-mozilla-draft-info"];
const BLIND_FIELDS = ["bcc", "resent-bcc"];

export interface SplitOptions {
  /** A draft is sealed to its author alone, so it keeps every field inside. */
  readonly isDraft: boolean;
  /** Copies Content-Language out, so that the gateway can translate the notice. */
  readonly showsLanguage?: boolean;
  /** Encoded values by field name. An empty value removes the field. */
  readonly overrides?: Readonly<Record<string, string>>;
}

export interface SplitMessage {
  readonly inner: Piece[];
  /** Outer fields for the sender's own copies. */
  readonly blindFields: string;
  readonly outerFields: string;
}

const getFieldName = (field: string) => field.slice(0, field.indexOf(":")).trim().toLowerCase();

/** Divides the header of `message`, which must lie within its first piece. */
export async function splitMessage(
  [first, ...rest]: readonly Piece[],
  { isDraft, showsLanguage = false, overrides = {} }: SplitOptions,
): Promise<SplitMessage> {
  const headers = first && (await readHeaders(first.data));
  if (!first || !headers || !/\n\r?\n$/.test(headers.text))
    throw new Error("the message's header does not end within 1 MiB");
  const overriddenNames = Object.keys(overrides).map((name) => name.toLowerCase());
  const fields = [
    ...headers.text
      .split(/\r?\n(?![ \t])/)
      .filter((field) => field && !overriddenNames.includes(getFieldName(field))),
    ...Object.entries(overrides).flatMap(([name, value]) => (value ? `${name}: ${value}` : [])),
  ];
  const joinFields = (isIncluded: (name: string) => boolean) =>
    fields.flatMap((field) => (isIncluded(getFieldName(field)) ? field + CRLF : [])).join("");
  const innerHeader = joinFields(
    (name) => isDraft || ![...BLIND_FIELDS, ...STORAGE_FIELDS].includes(name),
  );
  return {
    inner: [{ data: new Blob([innerHeader, CRLF, first.data.slice(headers.length)]) }, ...rest],
    blindFields: joinFields((name) => !isDraft && BLIND_FIELDS.includes(name)),
    outerFields: joinFields(
      (name) =>
        [...COPIED_FIELDS, ...STORAGE_FIELDS].includes(name) ||
        (showsLanguage && name === "content-language"),
    ),
  };
}

/** Each yielded block is overwritten by the next. */
async function* encodeBase64Lines(binary: Blocks): Blocks {
  const stride = LINE_CHARACTERS + CRLF.length;
  const textStart = LINES_PER_BLOCK * stride;
  const reader = new ByteReader(binary);
  // The lines, then the unwrapped text. Line ends are written once, because without the JIT every
  // operation in the loop below counts.
  const buffer = new Uint8Array(textStart + LINES_PER_BLOCK * LINE_CHARACTERS);
  buffer.set([CR, LF], LINE_CHARACTERS);
  for (let filled = stride; filled < textStart; filled *= 2) buffer.copyWithin(filled, 0, filled);
  for (;;) {
    const block: Bytes = await reader.readUpTo(LINES_PER_BLOCK * LINE_BYTES);
    if (!block.length) return;
    const { written } = new TextEncoder().encodeInto(block.toBase64(), buffer.subarray(textStart));
    const textEnd = textStart + written;
    for (let source = textStart, target = 0; source < textEnd; target += stride) {
      const lineStart = source;
      source += LINE_CHARACTERS;
      buffer.copyWithin(target, lineStart, source);
    }
    const length = written + Math.ceil(written / LINE_CHARACTERS) * CRLF.length;
    buffer.set([CR, LF], length - CRLF.length); // only the last block ends in a short line
    yield buffer.subarray(0, length);
  }
}

/** Yields the outer message starting with `fields`. A block is valid until the next is requested. */
export async function* generateOuterMessage(
  fields: string,
  notice: string,
  container: Blocks,
  noticeType: "text/plain" | "text/html" = "text/plain",
): AsyncGenerator<Bytes, undefined> {
  const boundary = `=_twinseal_${getRandomBytes(12).toHex()}`;
  const lines = [
    `Subject: ${SEALED_SUBJECT}`,
    "MIME-Version: 1.0",
    `Content-Type: multipart/mixed; boundary="${boundary}"`,
    "",
    `--${boundary}`,
    `Content-Type: ${noticeType}; charset=us-ascii`,
    "",
    ...notice.split("\n"),
    `--${boundary}`,
    `Content-Type: application/octet-stream; name="${CONTAINER_NAME}"`,
    `Content-Disposition: attachment; filename="${CONTAINER_NAME}"`,
    "Content-Transfer-Encoding: base64",
    "",
  ];
  yield encodeUtf8(fields + lines.map((line) => line + CRLF).join(""));
  yield* encodeBase64Lines(container);
  yield encodeUtf8(`--${boundary}--${CRLF}`);
}
