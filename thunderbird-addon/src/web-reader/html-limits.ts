/** Detects HTML that would block the tab. Each check bounds the cost of the step that follows it. */

import type { SanitisedHtml } from "../lib/render/sanitise";

const TAGS_PER_CHUNK = 4;
// An upper bound on the attributes of one tag, which the parser handles in one step.
const MAX_WORDS = 80_000;
const YIELD_INTERVAL_MS = 50;
const MAX_DEPTH = 128;
// In elements' worth of work, for sanitising and layout. They were measured in Chromium.
const MAX_TREE_COST = 8000;
const ATTRIBUTE_COST = 0.5;
const STYLE_CHARACTER_COST = 1 / 40;
const TEXT_CHARACTER_COST = 1 / 10;
const DIRECTION_CHANGE_COST = 0.3;
const RIGHT_TO_LEFT_RUN = /[\u0590-\u08ff\u200f\u202a-\u202e\u2066-\u2069\ufb1d-\ufefc]+/g;
// Selectors times elements.
const MAX_MATCHING_COST = 1_000_000;
// Layout is exponential in the nesting of these boxes, and quadratic in the count of floats.
const MAX_NESTING_COST = 24;
const NESTING_COSTS = { table: 1, flexible: 4, columns: 12 };
const MAX_FLOATS = 500;
const MAX_FONTS = 200; // each family, size and weight is loaded and shaped separately
const MAX_GENERATED_CHARACTERS = 20_000;
const MAX_SPANNED_CELLS = 100_000;
// Matching these visits all siblings or descendants. Mail uses a few, to detect the client.
const QUADRATIC_SELECTOR = /:has\(|~(?!=)|\sof\s/g;
const QUADRATIC_COST = 1 / 20;
// Matching backtracks in each level of these.
const NESTED_SELECTOR = /\([^()]*\([^()]*\(/;
const LARGE_GRID = /grid[\w-]*:[^;"}]*(?:\d{3}(?![\d.]*(?:px|%))|auto-fi)/;

export const yieldToBrowser = (): Promise<void> => new Promise((resolve) => setTimeout(resolve));

function isTooDeep(element: Element | null): boolean {
  let depth = 0;
  for (let node = element; node; node = node.parentElement) depth++;
  return depth > MAX_DEPTH;
}

function computeElementCost(element: Element): number {
  if (isTooDeep(element)) return Number.POSITIVE_INFINITY;
  const style = element.localName === "style" ? element.textContent : element.getAttribute("style");
  return (
    1 + element.attributes.length * ATTRIBUTE_COST + (style?.length ?? 0) * STYLE_CHARACTER_COST
  );
}

/**
 * Undefined past the limits. It parses in chunks, since a few tags can make the parser create many
 * elements (HTML, 13.2.4.3).
 */
export async function countElementsWithinLimits(html: string): Promise<number | undefined> {
  if (html.split(/[\s/"']+/, MAX_WORDS + 1).length > MAX_WORDS) return undefined;
  const page = document.implementation.createHTMLDocument(); // it loads nothing and runs no script
  const elements = page.getElementsByTagName("*");
  const tags = html.split("<");
  let yieldTime = performance.now() + YIELD_INTERVAL_MS;
  page.open();
  for (let index = 0; index < tags.length; index += TAGS_PER_CHUNK) {
    page.write((index ? "<" : "") + tags.slice(index, index + TAGS_PER_CHUNK).join("<"));
    const count = elements.length;
    if (count > MAX_TREE_COST || isTooDeep(elements.item(count - 1))) return undefined;
    if (performance.now() < yieldTime) continue;
    await yieldToBrowser();
    yieldTime = performance.now() + YIELD_INTERVAL_MS;
  }
  page.close();
  const text = page.body?.textContent ?? "";
  let cost = text.length * TEXT_CHARACTER_COST;
  if (cost > MAX_TREE_COST) return undefined;
  cost += (text.match(RIGHT_TO_LEFT_RUN)?.length ?? 0) * DIRECTION_CHANGE_COST;
  for (const element of elements) {
    cost += computeElementCost(element);
    if (cost > MAX_TREE_COST) break;
  }
  return cost <= MAX_TREE_COST ? elements.length : undefined;
}

/** The sanitiser has serialized `css` and `html`, so no escape or comment hides a token. */
export function isStyleWithinLimits({ css, html }: SanitisedHtml, elementCount: number): boolean {
  const selectors = css.replace(/@media[^{]*\{/g, "").replace(/\{[^{}]*\}/g, "{");
  const compoundCount = selectors.split(/[\s,{]+/).length;
  const quadraticCount = selectors.match(QUADRATIC_SELECTOR)?.length ?? 0;
  const costPerElement = compoundCount + quadraticCount * elementCount * QUADRATIC_COST;
  return (
    costPerElement * elementCount <= MAX_MATCHING_COST &&
    !NESTED_SELECTOR.test(selectors) &&
    !LARGE_GRID.test(css + html)
  );
}

function getNestingCost({ display, columnCount, columnWidth }: CSSStyleDeclaration): number {
  if (columnCount !== "auto" || columnWidth !== "auto") return NESTING_COSTS.columns;
  if (/flex|grid|box/.test(display)) return NESTING_COSTS.flexible;
  return display === "table-cell" ? NESTING_COSTS.table : 0;
}

/** `root` must be in the document. None of these properties forces a layout. */
export function isLayoutWithinLimits(root: ParentNode, css: string): boolean {
  const nestingCosts = new Map<Element | null, number>();
  const fonts = new Set<string>();
  const pseudoElements = /content:/.test(css) ? ["::before", "::after", "::marker"] : [];
  let [floatCount, generatedCount, spannedCount] = [0, 0, 0];
  for (const element of root.querySelectorAll("*")) {
    const style = getComputedStyle(element);
    const nestingCost = (nestingCosts.get(element.parentElement) ?? 0) + getNestingCost(style);
    nestingCosts.set(element, nestingCost);
    fonts.add(`${style.fontFamily} ${style.fontSize} ${style.fontWeight}`);
    if (style.cssFloat !== "none") floatCount++;
    if (element instanceof HTMLTableCellElement) spannedCount += element.colSpan * element.rowSpan;
    for (const pseudoElement of pseudoElements) {
      const { content } = getComputedStyle(element, pseudoElement);
      if (!/^(?:none|normal)$/.test(content)) generatedCount += content.length;
    }
    if (nestingCost > MAX_NESTING_COST || generatedCount > MAX_GENERATED_CHARACTERS) return false;
  }
  return fonts.size <= MAX_FONTS && floatCount <= MAX_FLOATS && spannedCount <= MAX_SPANNED_CELLS;
}
