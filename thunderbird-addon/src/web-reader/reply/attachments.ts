/** The reply form's list of attachments. */

import { createElement } from "../../lib/render/element";
import { formatSize } from "../../lib/render/size";
import { getElement } from "../form";
import { t } from "../i18n";

export class AttachmentList {
  #files: readonly File[] = [];
  readonly #onChange: () => void;

  constructor(onChange: () => void) {
    this.#onChange = onChange;
    const picker = getElement<HTMLInputElement>("reply-files");
    getElement("reply-attach").onclick = () => picker.click();
    picker.onchange = () => {
      this.addFiles(picker.files ?? []);
      picker.value = ""; // so that a file that was removed can be chosen again
    };
  }

  get files(): readonly File[] {
    return this.#files;
  }

  addFiles(files: Iterable<File>): void {
    this.setFiles([...this.#files, ...files]);
  }

  setFiles(files: readonly File[]): void {
    this.#files = files;
    getElement("reply-attachments").replaceChildren(...files.map((file) => this.#renderRow(file)));
    this.#onChange();
  }

  #renderRow(file: File): HTMLElement {
    const removeFile = () => {
      this.setFiles(this.#files.filter((each) => each !== file));
      getElement("reply-attach").focus();
    };
    const ariaLabel = `${t("removeFile")}: ${file.name}`;
    return createElement(
      "li",
      {},
      createElement("span", {}, file.name),
      createElement("span", { className: "quiet" }, formatSize(file.size)),
      createElement("button", { type: "button", ariaLabel, onclick: removeFile }, t("removeFile")),
    );
  }
}
