/** JSON for keys and statements, in which a duplicate member is an error (RFC 7493, 2.3). */

// In valid JSON: a brace, or a string and the colon that makes it a member's name.
const TOKEN = /[{}]|("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?/g;

export class DuplicateMemberError extends SyntaxError {}

/** `JSON.parse` keeps the last of two members, and a reviver never sees the first. */
export function parseJson(text: string): unknown {
  const value: unknown = JSON.parse(text);
  const openObjects: Set<string>[] = [];
  for (const [token, quoted = "", colon] of text.matchAll(TOKEN)) {
    if (token === "{") openObjects.push(new Set());
    else if (token === "}") openObjects.pop();
    else if (colon) {
      const [names, name] = [openObjects.at(-1), JSON.parse(quoted)];
      if (names?.has(name)) throw new DuplicateMemberError("a JSON member is duplicated");
      names?.add(name);
    }
  }
  return value;
}
