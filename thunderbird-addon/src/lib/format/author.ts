/**
 * Parses the single inner From. A field that mail clients might parse differently has no author.
 */

import { canonicalizeAuthor } from "./address";
import { getFieldValues, type Headers, trimWhitespace } from "./fields";
import { MAX_MAILBOX_CHARACTERS } from "./limits";

const MASK_CHARACTER = "_";

export function getAuthor(headers: Headers): string | undefined {
  const [field, ...others] = getFieldValues(headers, "from");
  if (field === undefined || others.length || /\r(?!\n)/.test(headers.text)) return undefined;
  const stripped = stripComments(field);
  if (!stripped || /[,:;]/.test(stripped.masked)) return undefined;
  if ([...trimWhitespace(stripped.text)].length > MAX_MAILBOX_CHARACTERS) return undefined;
  const address = extractAddress(stripped.text, stripped.masked);
  // U+FFFD replaces bytes that were not valid UTF-8.
  return address && !address.includes("\ufffd") ? canonicalizeAuthor(address) : undefined;
}

function extractAddress(text: string, masked: string): string | undefined {
  const openIndex = masked.indexOf("<");
  if (openIndex < 0) return trimWhitespace(text);
  const closeIndex = masked.indexOf(">", openIndex);
  if (closeIndex < 0 || trimWhitespace(masked.slice(closeIndex + 1))) return undefined;
  const address = trimWhitespace(text.slice(openIndex + 1, closeIndex));
  const isName = !/[@>)\\]/.test(masked.slice(0, openIndex));
  return isName || trimWhitespace(text.slice(0, openIndex)) === address ? address : undefined;
}

/** `masked` is `text` with quoted strings masked. Undefined if a quote or comment is unclosed. */
function stripComments(field: string): { text: string; masked: string } | undefined {
  let [text, masked, depth, quoted] = ["", "", 0, false];
  for (let index = 0; index < field.length; index++) {
    let token = field.charAt(index);
    if (token === "\\" && (quoted || depth)) token += field.charAt(++index);
    if (!quoted && token === "(") depth++;
    if (depth) {
      if (token !== ")" || --depth) continue;
      token = " "; // RFC 5322, 3.2.2: a comment separates what is around it
    }
    if (token === '"') quoted = !quoted;
    text += token;
    masked += quoted ? MASK_CHARACTER.repeat(token.length) : token;
  }
  return quoted || depth ? undefined : { text, masked };
}
