/** Splits text into blocks: layout is quadratic in a block's links and direction changes. */

import { createElement } from "./element";

const BLOCK_CHARACTERS = 8000;
const BLOCK_PATTERN = `.{1,${BLOCK_CHARACTERS}}`;
// Split at a line end if possible, else at a space, else at any character.
const BLOCK = new RegExp(
  `${BLOCK_PATTERN}$|${BLOCK_PATTERN}\\n|${BLOCK_PATTERN} |${BLOCK_PATTERN}`,
  "gsu",
);
const BLOCK_LINES = 200;

export const splitText = (text: string): string[] => text.match(BLOCK) ?? [];

/** An empty `div` after a line end starts a new block, and has zero height. */
export function splitIntoBlocks(html: ParentNode): void {
  for (const [index, lineEnd] of html.querySelectorAll("br").entries()) {
    if ((index + 1) % BLOCK_LINES === 0) lineEnd.after(createElement("div"));
  }
  for (const node of [...html.querySelectorAll("*")].flatMap((element) => [
    ...element.childNodes,
  ])) {
    if (!(node instanceof Text) || node.length <= BLOCK_CHARACTERS) continue;
    const [first = "", ...rest] = splitText(node.data);
    node.replaceWith(first, ...rest.flatMap((block) => [createElement("div"), block]));
  }
}
