/** Displays an opened message. The verdict is outside the area that the message can paint. */

import { formatFingerprint } from "../lib/keys/fingerprint";
import type { Mail } from "../lib/mime/parse";
import { createElement } from "../lib/render/element";
import { renderMessage } from "../lib/render/message";
import css from "../lib/render/message.css";
import {
  buildView,
  formatLocalDate,
  getAttachmentName,
  sanitiseFileName,
  type View,
} from "../lib/render/view";
import { getElement, renderExplanation } from "./form";
import {
  countElementsWithinLimits,
  isLayoutWithinLimits,
  isStyleWithinLimits,
  yieldToBrowser,
} from "./html-limits";
import { formatLocale, getExplanation, t } from "./i18n";
import { moveHtmlToAttachment } from "./long-text";
import type { ReaderMessage } from "./protocol";
import { buildQuote } from "./reply/draft";
import { saveFile } from "./save-file";
import { describeVerdict, LABELS } from "./strings";
import type { WorkerClient } from "./worker-client";

// Chromium drops downloads that start at more than ten a second.
const DOWNLOAD_INTERVAL_MS = 150;
// Images are inlined on the main thread, which a larger total would block.
const MAX_INLINE_IMAGE_BYTES = 10_000_000;
const BUTTON_CSS = `button { flex: none; padding: 6px 12px; border: 1px solid var(--line);
  border-radius: 6px; color: inherit; background: var(--page); cursor: pointer }
  details, details button { margin: 8px 6px 0 0; overflow-wrap: anywhere }
  @media print { details { display: none } }`;

async function exportMessage(workerClient: WorkerClient, subject: string): Promise<void> {
  const actions = getElement<HTMLFieldSetElement>("actions");
  actions.disabled = true;
  const result = await workerClient.exportMessage();
  actions.disabled = false;
  getElement("export").focus();
  if (result.kind === "blob") saveFile(result.data, `${sanitiseFileName(subject, "message")}.eml`);
  else getElement("notes").append(createElement("p", {}, getExplanation("unreadable").join(". ")));
}

/** Fills the message's box, which must be hidden. Returns undefined if its HTML would block the tab. */
async function renderWithinLimits(mail: Mail) {
  const elementCount = await countElementsWithinLimits(mail.html ?? "");
  if (elementCount === undefined) return undefined;
  const date = formatLocalDate(mail.date, formatLocale);
  const view = { ...(await buildView(mail, MAX_INLINE_IMAGE_BYTES)), date };
  if (view.rich && !isStyleWithinLimits(view.rich, elementCount)) return undefined;
  if (view.rich) await yieldToBrowser();
  const article = renderArticle(mail, view);
  const host = createElement("div");
  host.attachShadow({ mode: "open" }).append(createElement("style", {}, css + BUTTON_CSS), article);
  getElement("message").replaceChildren(host);
  const root = article.querySelector(".rich > div")?.shadowRoot;
  if (!root) return { view };
  await yieldToBrowser(); // the box is still hidden, so nothing is laid out
  if (!isLayoutWithinLimits(root, view.rich?.css ?? "")) return undefined;
  await yieldToBrowser();
  return { view, body: root.querySelector<HTMLElement>(".body") };
}

function renderArticle({ attachments }: Mail, view: View): HTMLElement {
  function saveAttachment(index: number): void {
    const file = attachments[index];
    if (file) saveFile(file.data, getAttachmentName(file, index));
  }
  async function saveAllAttachments(): Promise<void> {
    for (const { index } of view.files) {
      saveAttachment(index);
      await new Promise((resolve) => setTimeout(resolve, DOWNLOAD_INTERVAL_MS));
    }
  }
  const listed = new Set(view.files.map(({ index }) => index));
  const pictureButtons = attachments.flatMap((file, index) => {
    if (listed.has(index)) return [];
    const label = `${t("save")}: ${getAttachmentName(file, index)}`;
    return createElement("button", { onclick: () => saveAttachment(index) }, label);
  });
  return renderMessage(
    view,
    LABELS,
    (_, index) => saveAttachment(index),
    view.files.length > 1 &&
      createElement("button", { className: "saveAll", onclick: saveAllAttachments }, t("saveAll")),
    pictureButtons.length > 0 &&
      createElement(
        "details",
        {},
        createElement("summary", { className: "quiet" }, t("inlinePictures")),
        ...pictureButtons,
      ),
  );
}

/** Returns a function that quotes the message for a reply. */
export async function showMessage(
  openedMessage: ReaderMessage,
  workerClient: WorkerClient,
): Promise<() => string> {
  const { verdict, signer } = openedMessage;
  const formatted = await renderWithinLimits(openedMessage.mail);
  const mail = formatted ? openedMessage.mail : moveHtmlToAttachment(openedMessage.mail);
  const rendered = formatted ?? (await renderWithinLimits(mail));
  if (!rendered) throw new Error("plain text has no limits to exceed");
  const { view, body } = rendered;

  const banner = getElement("verdict");
  banner.className = verdict.verified ? "good" : "warn";
  banner.replaceChildren(...renderExplanation(describeVerdict(openedMessage)));
  const flags = { ...openedMessage, tooComplex: !formatted };
  const notes = (["wasForwarded", "outerDiffers", "tooLong", "tooComplex"] as const).filter(
    (name) => flags[name],
  );
  getElement("notes").replaceChildren(...notes.map((name) => createElement("p", {}, t(name))));
  getElement("fingerprint").textContent = formatFingerprint(signer.fingerprint);
  getElement("export").onclick = () => exportMessage(workerClient, mail.subject);
  getElement("print").onclick = () => print();
  document.body.dataset.view = "message";
  banner.focus();
  // biome-ignore lint/performance/useDomNodeTextContent: it needs the layout's line breaks
  const readRenderedText = () => body?.innerText;
  return () =>
    buildQuote(t("wrote", view.date, view.from), mail.text.trim() || (readRenderedText() ?? ""));
}
