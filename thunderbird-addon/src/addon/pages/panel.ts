/** The popup panel of the compose and message display toolbar buttons. */

import { createElement } from "../../lib/render/element";
import type { FileRequest } from "../display/protocol";
import { t } from "../platform/i18n";
import { getSessionValue } from "../platform/session";
import { getStatusKey, type Status } from "../platform/status";
import {
  createButton,
  createDescriptionList,
  createDisclosure,
  createIcon,
  createParagraph,
  createRow,
  initializePage,
} from "./controls";

const [tab] = await messenger.tabs.query({ active: true, currentWindow: true });
const key = getStatusKey(tab?.id ?? -1);
const createClosingHandler = (action: () => Promise<unknown>) => () =>
  action().then(() => window.close());

async function renderPanel(): Promise<void> {
  const status = await getSessionValue<Status>(key);
  const { mood = "idle", label = t("name"), paragraphs = [], people, details } = status ?? {};
  const messageId = status?.messageId;
  const request: FileRequest | undefined =
    messageId === undefined ? undefined : { action: "export", messageId };
  const rows = people?.map(({ address, mood, how }) =>
    createElement(
      "li",
      {},
      createIcon(mood),
      createElement("div", {}, address, createParagraph(how, "quiet")),
    ),
  );
  const main = createElement(
    "main",
    {},
    createElement("h1", {}, createIcon(mood), label),
    rows && createElement("ul", { className: "people" }, ...rows),
    ...paragraphs.map((text) => createParagraph(text)),
    details?.length ? createDisclosure("details", createDescriptionList(details)) : undefined,
    createRow(
      request &&
        createButton(
          "export",
          createClosingHandler(() => messenger.runtime.sendMessage(request)),
        ),
      createButton(
        "openSettings",
        createClosingHandler(() => messenger.runtime.openOptionsPage()),
      ),
    ),
  );
  document.body.replaceChildren(main);
}

initializePage(t("name"));
messenger.storage.session.onChanged.addListener((changes) => key in changes && renderPanel());
await renderPanel();
