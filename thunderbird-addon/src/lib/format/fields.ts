/** The minimal header field parsing that the sealed format needs. */

import { type Data, decodeLatin1, getSize, KIB, readBytes } from "./bytes";
import { MAX_HEADERS_BYTES } from "./limits";

export interface Headers {
  readonly text: string;
  /** In bytes, including the empty line. */
  readonly length: number;
}

/** Reads `message` up to its first empty line, or to `MAX_HEADERS_BYTES` + 1. */
export async function readHeaders(message: Data, limit = 16 * KIB): Promise<Headers> {
  const start = await readBytes(message.slice(0, limit));
  const match = /(?:^|\n)\r?\n/.exec(decodeLatin1(start));
  if (!match && limit < Math.min(getSize(message), MAX_HEADERS_BYTES)) {
    return readHeaders(message, MAX_HEADERS_BYTES + 1);
  }
  const length = match ? match.index + match[0].length : start.length;
  // The decoder drops a byte order mark.
  return { text: new TextDecoder().decode(start.subarray(0, length)), length };
}

/** The unfolded values of the fields called `name`, which is in lower case. */
export function getFieldValues(headers: Headers, name: string): string[] {
  const lines = headers.text
    .replace(/^From (?![ \t]*:)[^\n]*\n/, "")
    .replace(/\r?\n(?=[ \t])/g, "")
    .split(/\r?\n/);
  const start = new RegExp(`^${name}[ \\t]*:`, "i");
  return lines.filter((line) => start.test(line)).map((line) => line.slice(line.indexOf(":") + 1));
}

export const trimWhitespace = (text: string): string =>
  text.replace(/^[ \t]+|(?<![ \t])[ \t]+$/g, "");

export interface ParameterisedField {
  readonly value: string;
  readonly parameters: ReadonlyMap<string, string>;
}

/** The first field called `name`, as a lower-case value and its parameters (RFC 2045, 5.1). */
export function parseParameterisedField(headers: Headers, name: string): ParameterisedField {
  const [field = ""] = getFieldValues(headers, name);
  const parameters = new Map<string, string>();
  const parameter = /;[ \t]*([^ \t=;]+)[ \t]*=[ \t]*(?:"([^"\\]*(?:\\.[^"\\]*)*)"|([^ \t;]*))/gs;
  for (const [, key = "", quoted, bare = ""] of field.matchAll(parameter)) {
    const value = quoted?.replace(/\\(.)/gs, "$1") ?? bare;
    if (!parameters.has(key.toLowerCase())) parameters.set(key.toLowerCase(), value);
  }
  return { value: trimWhitespace(field.split(";", 1)[0] ?? "").toLowerCase(), parameters };
}
