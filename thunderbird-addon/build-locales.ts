// Merges locales/LOCALE/AREA.json, each a map from key to text, into WebExtension message files.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

const LOCALES_DIRECTORY = join(import.meta.dirname, "locales");

export const listLocales = (): string[] => readdirSync(LOCALES_DIRECTORY).sort();

/** The add-on's texts that the web reader has too. */
export const SHARED_READER_KEYS = [
  ...["fieldFrom", "fieldReplyTo", "fieldTo", "fieldCc", "fieldDate", "fieldSubject"],
  ...["attachments", "save", "remoteBlocked", "largeImages", "tooManyParts", "wrote"],
] as const;

/** The areas named `reader*` are the web reader's, and all others the add-on's. */
export function readMessages(locale: string, isForReader = false): Map<string, string> {
  const messages = new Map<string, string>();
  const lowercaseKeys = new Set<string>();
  for (const file of readdirSync(join(LOCALES_DIRECTORY, locale)).sort()) {
    if (file.startsWith("reader") !== isForReader) continue;
    const json = readFileSync(join(LOCALES_DIRECTORY, locale, file), "utf8");
    for (const [key, text] of Object.entries<string>(JSON.parse(json))) {
      // i18n.getMessage compares keys case-insensitively.
      if (lowercaseKeys.has(key.toLowerCase())) {
        throw new Error(`duplicate message key ${key} in locales/${locale}/${file}`);
      }
      lowercaseKeys.add(key.toLowerCase());
      messages.set(key, text);
    }
  }
  return messages;
}

/** Returns the web reader's texts, by locale and key. */
export function buildReaderMessages(): Record<string, Record<string, string>> {
  return Object.fromEntries(
    listLocales().map((locale) => {
      const addonMessages = readMessages(locale);
      const shared = SHARED_READER_KEYS.map((key) => [key, addonMessages.get(key)]);
      return [locale, Object.fromEntries([...shared, ...readMessages(locale, true)])];
    }),
  );
}

/** Returns the content of each `_locales/LOCALE/messages.json`, by its path in the package. */
export function buildLocales(): Record<string, Buffer> {
  return Object.fromEntries(
    listLocales().map((locale) => {
      const entries = [...readMessages(locale)].map(([key, message]) => [key, { message }]);
      const json = JSON.stringify(Object.fromEntries(entries));
      return [`_locales/${locale}/messages.json`, Buffer.from(json)];
    }),
  );
}
