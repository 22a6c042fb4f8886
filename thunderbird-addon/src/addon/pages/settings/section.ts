/** A settings section that renders itself, runs one task at a time, and displays errors. */

import { type Child, createElement } from "../../../lib/render/element";
import { formatError, type MessageKey, t } from "../../platform/i18n";
import { createButton, createParagraph, createRow } from "../controls";

export class Section {
  readonly node: HTMLElement;
  readonly #content = createElement("fieldset");
  readonly #statusLine = createElement("p", { role: "status" });
  readonly #renderContent: (section: Section) => Promise<Child[]>;
  #currentRender = Promise.resolve();
  #queuedRender: Promise<void> | undefined;

  constructor(title: string, renderContent: (section: Section) => Promise<Child[]>) {
    const heading = createElement("h2", { tabIndex: -1 }, title);
    this.node = createElement(
      "section",
      { ariaLabel: title },
      heading,
      this.#statusLine,
      this.#content,
    );
    this.#renderContent = renderContent;
  }

  get isBusy(): boolean {
    return this.#content.disabled;
  }

  showMessage(text: string, className = ""): void {
    Object.assign(this.#statusLine, { textContent: text, className });
  }

  /** Serializes renders, so that a stale one cannot replace a newer. Queued calls are coalesced. */
  refresh(): Promise<void> {
    this.#queuedRender ??= this.#currentRender.then(() => {
      this.#queuedRender = undefined;
      this.#currentRender = this.#replaceContent();
      return this.#currentRender;
    });
    return this.#queuedRender;
  }

  createRefreshButton(messageKey: MessageKey, className = ""): HTMLButtonElement {
    return createButton(messageKey, () => this.runTask("working", async () => {}), className);
  }

  async #replaceContent(): Promise<void> {
    const children = await this.#renderContent(this).catch((error) => [
      createParagraph(formatError(error), "problem"),
      createRow(this.createRefreshButton("tryAgain")),
    ]);
    this.#content.replaceChildren(createElement("div", {}, ...children));
  }

  /** If `task` fails, the section is not re-rendered, so the fields keep their values. */
  async runTask(busyMessageKey: MessageKey, task: () => Promise<unknown>): Promise<void> {
    const hadFocus = this.node.contains(document.activeElement);
    this.#content.disabled = true;
    this.showMessage(t(busyMessageKey), "busy");
    try {
      await task();
      await this.refresh();
      if (this.#statusLine.className === "busy") this.showMessage("");
    } catch (error) {
      this.showMessage(formatError(error), "problem");
    }
    this.#content.disabled = false;
    if (hadFocus) this.node.querySelector("h2")?.focus();
  }
}
