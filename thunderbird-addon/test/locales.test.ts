import { expect, test } from "vitest";
import { listLocales, readMessages } from "../build-locales";

const MACHINE_TRANSLATION_LABELS = {
  de: "Maschinell übersetzt",
  es: "Traducción automática",
  fr: "Traduction automatique",
  ja: "機械翻訳",
};

/** Maps each key to its sorted placeholders. Any other dollar sign is also reported. */
const getPlaceholders = (locale: string, isForReader = false) =>
  Object.fromEntries(
    [...readMessages(locale, isForReader)].map(([key, text]) => [
      key,
      text.trim() ? [...(text.match(/\$\d*/g) ?? [])].sort() : "empty",
    ]),
  );

test.each(listLocales().filter((locale) => locale !== "en"))(
  "the locale %s has exactly the keys and placeholders of English",
  (locale) => {
    expect(getPlaceholders(locale)).toEqual(getPlaceholders("en"));
    expect(getPlaceholders(locale, true)).toEqual(getPlaceholders("en", true));
  },
);

test.each(Object.entries(MACHINE_TRANSLATION_LABELS))(
  "the add-on and the reader in %s say that they are machine-translated",
  (locale, label) => {
    expect(readMessages(locale).get("description")).toContain(label);
    expect(readMessages(locale, true).get("translationNote")).toContain(label);
  },
);
