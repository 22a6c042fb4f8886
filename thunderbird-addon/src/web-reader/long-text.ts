/** Moves a body that would freeze the tab into the first attachment. */

import type { Mail } from "../lib/mime/parse";

// Above these limits, layout blocks the tab for more than a second.
const MAX_TEXT_CHARACTERS = 2_000_000;
const MAX_TAGS_AND_RULES = 30_000;
// The byte order mark declares the encoding. Saved HTML is outside this page's CSP, so it has its
// own.
const AS_TEXT = ["message.txt", "text/plain", "\ufeff"] as const;
const AS_HTML = [
  "message.html",
  "text/html",
  `\ufeff<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">`,
] as const;

/** Returns undefined if the body is within the limits. */
export function moveLongTextToAttachment(mail: Mail): Mail | undefined {
  const body = mail.html ?? mail.text;
  const tagCount = (mail.html?.split(/[<{]/, MAX_TAGS_AND_RULES + 2).length ?? 1) - 1;
  if (body.length <= MAX_TEXT_CHARACTERS && tagCount <= MAX_TAGS_AND_RULES) return undefined;
  const [name, type, prefix] = mail.text ? AS_TEXT : AS_HTML;
  const file = { name, type, contentId: undefined, data: new Blob([prefix, mail.text || body]) };
  return { ...mail, text: "", html: undefined, attachments: [file, ...mail.attachments] };
}

const BLOCK_TAG = /^(?:br|p|div|tr|li|h\d|blockquote)\b/i;
const HIDDEN_TAG = /^(?:style|script|title)\b/i;

/** An approximation that takes linear time. Its result is only ever displayed as text. */
function extractText(html: string): string {
  const texts = html.split("<").map((part, index) => {
    const text = index ? part.slice(part.indexOf(">") + 1) : part;
    if (index && HIDDEN_TAG.test(part)) return "";
    const separator = BLOCK_TAG.test(part) ? "\n" : /^t[dh]\b/i.test(part) ? "\t" : "";
    return separator + text.replace(/\s+/g, " ");
  });
  return new DOMParser().parseFromString(texts.join(""), "text/html").body.textContent;
}

/** Leaves the plain text as the body. */
export function moveHtmlToAttachment(mail: Mail): Mail {
  const [[name, type, prefix], html] = [AS_HTML, mail.html ?? ""];
  const file = { name, type, contentId: undefined, data: new Blob([prefix, html]) };
  const text = mail.text && mail.text.length <= MAX_TEXT_CHARACTERS ? mail.text : extractText(html);
  return { ...mail, text, html: undefined, attachments: [file, ...mail.attachments] };
}
