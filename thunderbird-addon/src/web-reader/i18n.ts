/** The reader's texts in the browser's language, or in that of the query's `lang`. */

import type { SHARED_READER_KEYS } from "../../build-locales";
import type reader from "../../locales/en/reader.json";
import type readerLinks from "../../locales/en/reader-links.json";

export type MessageKey =
  keyof typeof reader | keyof typeof readerLinks | (typeof SHARED_READER_KEYS)[number];

/** A key that has a second text, `KEYAdvice`. */
export type ExplanationKey = {
  [Key in MessageKey]: `${Key}Advice` extends MessageKey ? Key : never;
}[MessageKey];

export type Explanation = readonly [title: string, advice: string];

/** The texts of each locale, inlined by build.mjs. */
declare const MESSAGES: Record<string, Record<MessageKey, string>>;

const DEFAULT_LOCALE = "en";

const locale =
  [new URLSearchParams(location.search).get("lang") ?? "", ...navigator.languages]
    .map((tag) => tag.toLowerCase().replace(/[-_].*/, ""))
    .find((language) => Object.hasOwn(MESSAGES, language)) ?? DEFAULT_LOCALE;

/** For dates: `locale`, with the region that the browser gives it. */
export const formatLocale =
  navigator.languages.find((tag) => new RegExp(`^${locale}-[A-Z]{2}$`).test(tag)) ?? locale;

/** `values` replace $1, $2 and so on. */
export const t = (key: MessageKey, ...values: string[]): string =>
  (MESSAGES[locale]?.[key] ?? key).replace(/\$(\d)/g, (_, digit) => values[digit - 1] ?? "");

export const getExplanation = (key: ExplanationKey, ...values: string[]): Explanation => [
  t(key, ...values),
  t(`${key}Advice`, ...values),
];

/** Fills each `data-text` and `data-label` from the key that it names. */
export function localizePage(): void {
  document.documentElement.lang = locale;
  for (const element of document.querySelectorAll<HTMLElement>("[data-text]"))
    element.textContent = t(element.dataset.text as MessageKey);
  for (const element of document.querySelectorAll<HTMLElement>("[data-label]"))
    element.ariaLabel = t(element.dataset.label as MessageKey);
  const query = new URLSearchParams(location.search);
  const cancelLink = document.getElementById("cancel-link") as HTMLAnchorElement;
  if (query.has("lang")) cancelLink.search += `&lang=${locale}`;
  query.set("lang", DEFAULT_LOCALE);
  (document.getElementById("english") as HTMLAnchorElement).href = `?${query}`;
}
