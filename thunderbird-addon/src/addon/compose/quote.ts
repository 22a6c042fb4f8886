/** Replaces the quoted notice with the opened text, keeping the signature and any typed text. */

import type { Mail } from "../../lib/mime/parse";
import { createElement } from "../../lib/render/element";
import type { View } from "../../lib/render/view";
import { t } from "../platform/i18n";

export type QuoteMode = "reply" | "forward" | "edit";

const NATIVE_QUOTE = ".moz-cite-prefix, blockquote[type=cite], .moz-forward-container";

function buildAttribution(view: View, mode: QuoteMode): string[] {
  if (mode === "reply") return [t("wrote", view.date, view.from)];
  const fields = [
    [t("fieldSubject"), view.subject],
    [t("fieldDate"), view.date],
    [t("fieldFrom"), view.from],
    [t("fieldTo"), view.to],
    [t("fieldCc"), view.cc],
  ];
  return [t("forwarded"), ...fields.filter(([, value]) => value).map((field) => field.join(": "))];
}

/** Drops the quoted message's style sheet, which could hide or restyle the user's text. */
export function buildHtmlBody(native: string, view: View, mode: QuoteMode): string {
  const parseHtml = (html: string) => new DOMParser().parseFromString(html, "text/html");
  const page = parseHtml(native);
  const original = view.rich
    ? [...parseHtml(view.rich.html).body.childNodes]
    : [createElement("pre", { className: "moz-quote-pre" }, view.text)];
  if (!view.rich) (original[0] as Element).setAttribute("wrap", "");
  if (mode === "edit") {
    page.body.replaceChildren(...original);
    return page.documentElement.outerHTML;
  }
  const lines = buildAttribution(view, mode).flatMap((line) => [line, createElement("br")]);
  const quote = createElement("blockquote", {}, ...original);
  quote.setAttribute("type", "cite");
  const quoted =
    mode === "reply"
      ? [createElement("div", { className: "moz-cite-prefix" }, ...lines), quote]
      : [
          createElement(
            "div",
            { className: "moz-forward-container" },
            ...lines,
            createElement("br"),
            ...original,
          ),
        ];
  const outer = [...page.body.querySelectorAll(NATIVE_QUOTE)];
  if (outer[0]) outer[0].before(...quoted);
  else page.body.append(...quoted);
  for (const node of outer) node.remove();
  // A new document drops the outer message's styles. The caret is placed at its start.
  const outputPage = parseHtml("");
  if (page.body.firstElementChild === quoted[0])
    outputPage.body.append(createElement("p", {}, createElement("br")));
  outputPage.body.append(...page.body.childNodes);
  return outputPage.documentElement.outerHTML;
}

export function buildPlainBody(
  native: string,
  text: Mail["text"],
  view: View,
  mode: QuoteMode,
): string {
  if (mode === "edit") return text;
  const lines = text.trimEnd().split(/\r?\n/);
  const quoted = mode === "reply" ? lines.map((line) => `> ${line}`) : ["", ...lines];
  const outer =
    mode === "reply" ? /^(?:[^>\n].*\n)?>[\s\S]*^>.*|^(?:[^>\n].*\n)?>.*/m : /^-{8} [\s\S]*/m;
  const [before = "", after = ""] = native.split(outer);
  const quote = [...buildAttribution(view, mode), ...quoted].join("\n");
  return `${before.trimEnd()}\n\n${quote}${after}`;
}
