/** The displayed content of a message, as plain sanitised data. */

import { encodeUtf8, getSize, readBytes } from "../format/bytes";
import { formatMailbox } from "../mime/header-text";
import type { Attachment, Mail } from "../mime/parse";
import { type SanitisedHtml, sanitiseHtml } from "./sanitise";

export interface ViewFile {
  /** The index in `Mail.attachments`. */
  readonly index: number;
  readonly name: string;
  readonly size: number;
  /** A tab can display it from memory. */
  readonly viewable: boolean;
}

export interface View {
  readonly subject: string;
  readonly from: string;
  readonly replyTo: string;
  readonly to: string;
  readonly cc: string;
  readonly date: string;
  readonly text: string;
  readonly rich: SanitisedHtml | undefined;
  readonly files: readonly ViewFile[];
  /** Some pictures exceed the limit, and are only listed in `files`. */
  readonly hasLargeImages: boolean;
  readonly tooManyParts: boolean;
}

// Types that cannot run scripts or fetch content, so a tab can display them from memory.
export const VIEWABLE = /^(?:image\/(?:png|jpeg|gif|webp)|text\/plain|application\/pdf)$/;

// An image can be referenced thousands of times, and each reference copies it into the HTML.
const MAX_INLINE_IMAGE_BYTES = 50_000_000;

// WHATWG MIME Sniffing, 6.1, in hexadecimal.
const IMAGE_SIGNATURES = {
  "image/png": /^89504e470d0a1a0a/,
  "image/jpeg": /^ffd8ff/,
  "image/gif": /^474946383[79]61/,
  "image/webp": /^52494646.{8}57454250/,
};

const EXTENSIONS: Readonly<Record<string, string>> = {
  "message/rfc822": ".eml",
  "text/calendar": ".ics",
  "text/plain": ".txt",
  "text/html": ".html",
  "application/pdf": ".pdf",
  "image/png": ".png",
  "image/gif": ".gif",
  "image/jpeg": ".jpg",
};

// File systems allow 255 bytes, and a browser appends a number to a duplicate name.
const MAX_NAME_BYTES = 230;
// Joiners are part of Persian and Indic spelling, and of emoji.
const UNSAFE_CHARACTER = /(?!\u200c|\u200d)[\p{C}\\/:*?"<>|]/gu;

/** Cuts out the middle, since related files usually differ at the end. */
function shortenName(name: string): string {
  const characters = [...name];
  let shortened = name;
  for (let count = MAX_NAME_BYTES / 2; encodeUtf8(shortened).length > MAX_NAME_BYTES; count--) {
    shortened = `${characters.slice(0, count).join("")}…${characters.slice(-count).join("")}`;
  }
  return shortened;
}

/** Returns a portable file name that cannot spoof its extension or traverse directories. */
export function sanitiseFileName(name: string, fallback: string): string {
  const plain = name.replace(UNSAFE_CHARACTER, "_").replace(/\s+/g, " ");
  const trimmed = shortenName(plain).replace(/^[. ]+|[. ]+$/g, "");
  return trimmed.replace(/^(?:con|prn|aux|nul|com\d|lpt\d)(?=\.|$)/i, "_$&") || fallback;
}

export const getAttachmentName = ({ name, type }: Attachment, index: number): string =>
  sanitiseFileName(name, `part-${index + 1}${EXTENSIONS[type] ?? ""}`);

export const percentDecode = (url: string): string =>
  url.replace(/%([0-7][0-9a-f])/gi, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)));

/** Some senders label an image as binary data. Add-on 0.1.0 did so for each inserted picture. */
async function getImageType({ type, data }: Attachment): Promise<string | undefined> {
  if (/^image\/[\w.+-]+$/.test(type)) return type;
  const start = (await readBytes(data.slice(0, 12))).toHex();
  return Object.entries(IMAGE_SIGNATURES).find(([, pattern]) => pattern.test(start))?.[0];
}

export function formatLocalDate(date: string, locale?: string): string {
  const time = new Date(date);
  if (Number.isNaN(time.getTime())) return date;
  return time.toLocaleString(locale, { dateStyle: "medium", timeStyle: "short" });
}

/** Resolves cid: URLs to data: URLs. Images beyond `maxBytes`, counted per reference, stay files. */
export function createImageResolver({ attachments }: Mail, maxBytes = MAX_INLINE_IMAGE_BYTES) {
  let remainingBytes = maxBytes;
  const [inlined, skipped] = [new Set<Attachment>(), new Set<Attachment>()];
  // If two attachments have the same Content-ID, the first wins.
  const byContentId = new Map(
    attachments.toReversed().map((attachment) => [attachment.contentId, attachment]),
  );
  async function resolveImage(contentId: string) {
    // RFC 2392, 2: the URL is the Content-ID, percent-encoded.
    const image = byContentId.get(percentDecode(contentId));
    const type = image && (await getImageType(image));
    if (!type) return undefined;
    if (getSize(image.data) > remainingBytes) return void skipped.add(image);
    remainingBytes -= getSize(image.data);
    if (!image.isAttached) inlined.add(image);
    return `data:${type};base64,${(await readBytes(image.data)).toBase64()}`;
  }
  return { resolveImage, inlined, skipped };
}

export async function buildView(mail: Mail, maxImageBytes?: number): Promise<View> {
  const { resolveImage, inlined, skipped } = createImageResolver(mail, maxImageBytes);
  const rich = mail.html === undefined ? undefined : await sanitiseHtml(mail.html, resolveImage);
  return {
    subject: mail.subject,
    from: mail.from.map(formatMailbox).join(", "),
    replyTo: mail.replyTo.map(formatMailbox).join(", "),
    to: mail.to.map(formatMailbox).join(", "),
    cc: mail.cc.map(formatMailbox).join(", "),
    date: formatLocalDate(mail.date),
    text: rich ? "" : mail.text,
    rich,
    hasLargeImages: skipped.size > 0,
    tooManyParts: Boolean(mail.tooManyParts),
    files: mail.attachments.flatMap((attachment, index) =>
      inlined.has(attachment) && !skipped.has(attachment)
        ? []
        : [
            {
              index,
              name: getAttachmentName(attachment, index),
              size: getSize(attachment.data),
              viewable: VIEWABLE.test(attachment.type),
            },
          ],
    ),
  };
}
