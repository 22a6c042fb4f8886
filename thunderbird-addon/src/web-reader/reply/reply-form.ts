/** The reply form. Its content stays until it is sent, or the writer agrees to discard it. */

import type { AccessCode } from "../../lib/format/access-code";
import { getDomain } from "../../lib/format/address";
import { formatMailbox } from "../../lib/mime/header-text";
import { createElement } from "../../lib/render/element";
import { formatSize } from "../../lib/render/size";
import { sanitiseFileName } from "../../lib/render/view";
import { getElement, renderExplanation } from "../form";
import { type Explanation, getExplanation, t } from "../i18n";
import type { ReaderMessage } from "../protocol";
import { saveFile } from "../save-file";
import type { WorkerClient } from "../worker-client";
import { AttachmentList } from "./attachments";
import {
  buildReferences,
  buildSubject,
  listAddresses,
  type ReplyContent,
  type ReplyRecipients,
  type ReplySession,
  selectRecipients,
} from "./draft";
import type { ReplyGrant } from "./sealing";
import {
  describeReplyError,
  fetchSession,
  getAddresses,
  type SentReply,
  sendReply,
} from "./sending";

export interface Original {
  readonly message: ReaderMessage;
  readonly code: AccessCode;
  readonly buildQuote: () => string;
}

interface Draft {
  readonly session: ReplySession;
  readonly recipients: ReplyRecipients;
  readonly initialText: string;
}

const form = getElement<HTMLFormElement>("reply-form");
const fields = getElement<HTMLFieldSetElement>("reply-fields");
const subjectField = getElement<HTMLInputElement>("reply-subject");
const textField = getElement<HTMLTextAreaElement>("reply-text");
const progress = getElement<HTMLProgressElement>("reply-progress");
const problem = getElement("reply-problem");
const sentNotice = getElement("reply-sent");

function showProblem(explanation?: Explanation, note?: string): void {
  problem.replaceChildren(...(explanation ? renderExplanation(explanation) : []));
  if (note) problem.append(createElement("p", {}, note));
  if (explanation) problem.scrollIntoView({ block: "nearest" });
}

function showRecipients({ from, to, cc, omitted }: ReplyRecipients): void {
  const rows = (
    [
      ["fieldFrom", [from]],
      ["fieldTo", to],
      ["fieldCc", cc],
    ] as const
  )
    .filter(([, mailboxes]) => mailboxes.length)
    .flatMap(([key, mailboxes]) => [
      createElement("dt", {}, t(key)),
      createElement("dd", {}, mailboxes.map(formatMailbox).join(", ")),
    ]);
  getElement("reply-recipients").replaceChildren(...rows);
  getElement("reply-omitted").textContent = omitted.length
    ? t("replyOmitted", omitted.join(", "))
    : "";
}

/** The holder's own address is unknown until Reply is pressed, but it is in another domain. */
function hasOtherRecipients({ mail: { from, to, cc } }: ReaderMessage): boolean {
  const getMailboxDomain = (address = "") => getDomain(address.toLowerCase());
  const [first, ...others] = [...to, ...cc];
  return (
    others.length > 0 || getMailboxDomain(first?.address) === getMailboxDomain(from[0]?.address)
  );
}

export class ReplyForm {
  readonly #client: WorkerClient;
  readonly #attachments = new AttachmentList(() => this.#checkSize());
  #original: Original | undefined;
  #draft: Draft | undefined;
  /** Aborted when the draft is discarded, which also voids any pending request. */
  #controller = new AbortController();

  constructor(client: WorkerClient) {
    this.#client = client;
    getElement("reply").onclick = () => this.#startReply(false);
    getElement("reply-all").onclick = () => this.#startReply(true);
    getElement("reply-save").onclick = () => this.#saveCopy(this.#readContent());
    getElement("reply-discard").onclick = () => {
      if (!this.confirmDiscard()) return;
      this.#resetForm();
      getElement("reply").focus();
    };
    form.onsubmit = (event) => {
      event.preventDefault();
      this.#submitReply();
    };
    // Enter would otherwise send the reply, before its text is written.
    subjectField.onkeydown = (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      event.preventDefault();
      textField.focus();
    };
    addEventListener("beforeunload", (event) => this.#hasUnsentContent && event.preventDefault());
  }

  /** Drops the draft, and all that refers to the earlier message and its code. */
  setOriginal(original?: Original): void {
    this.#resetForm();
    this.#original = original;
    const message = original?.message;
    getElement("reply").hidden = !message?.takesReplies;
    getElement("reply-all").hidden = !(message?.takesReplies && hasOtherRecipients(message));
  }

  confirmDiscard(): boolean {
    return !this.#hasUnsentContent || confirm(t("confirmDiscard"));
  }

  /** Returns false if no reply is being written. */
  attachFiles(files: Iterable<File>): boolean {
    if (this.#draft && !fields.disabled) this.#attachments.addFiles(files);
    return Boolean(this.#draft);
  }

  get #hasUnsentContent(): boolean {
    if (!this.#draft) return false;
    return textField.value !== this.#draft.initialText || this.#attachments.files.length > 0;
  }

  #resetForm(): void {
    this.#controller.abort();
    this.#controller = new AbortController();
    this.#draft = undefined;
    this.#attachments.setFiles([]);
    form.reset();
    [form.hidden, sentNotice.hidden] = [true, true];
    getElement("reply-sent-save").onclick = null;
    for (const id of ["reply-recipients", "reply-omitted", "reply-result"])
      getElement(id).replaceChildren();
    this.#setBusy(false);
  }

  #setBusy(isBusy: boolean): void {
    fields.disabled = isBusy;
    progress.hidden = !isBusy;
    progress.removeAttribute("value");
  }

  async #startReply(isReplyAll: boolean): Promise<void> {
    if (!this.#original || fields.disabled) return;
    const { message, code, buildQuote } = this.#original;
    const { signal } = this.#controller;
    showProblem();
    this.#setBusy(true);
    const session = await fetchSession(this.#client, code, listAddresses(message.mail)).catch(
      (error) => void (signal.aborted || showProblem(describeReplyError(error))),
    );
    if (signal.aborted) return;
    this.#setBusy(false);
    if (!session) return;
    const recipients = selectRecipients(message.mail, session, isReplyAll);
    if (!recipients.to.length) return showProblem(getExplanation("replyNoRecipient"));
    if (!this.#draft) {
      subjectField.value = buildSubject(message.mail.subject);
      textField.value = buildQuote();
      textField.setSelectionRange(0, 0);
    }
    this.#draft = { session, recipients, initialText: this.#draft?.initialText ?? textField.value };
    showRecipients(recipients);
    getElement("reply-limit").textContent = t("attachHint", formatSize(session.max_bytes));
    [form.hidden, sentNotice.hidden] = [false, true];
    textField.focus();
  }

  #checkSize(): boolean {
    const maxBytes = this.#draft?.session.max_bytes ?? 0;
    const isAllowed = this.#attachments.files.reduce((sum, { size }) => sum + size, 0) <= maxBytes;
    showProblem(isAllowed ? undefined : getExplanation("replyTooLarge", formatSize(maxBytes)));
    return isAllowed;
  }

  #readContent(): ReplyContent {
    const { mail, outerMessageId } = (this.#original as Original).message;
    return {
      ...(this.#draft as Draft).recipients,
      subject: subjectField.value,
      text: textField.value,
      files: this.#attachments.files,
      references: buildReferences(mail, outerMessageId),
    };
  }

  async #submitReply(): Promise<void> {
    if (!this.#original || !this.#draft || fields.disabled || !this.#checkSize()) return;
    const [{ signal }, maxBytes] = [this.#controller, this.#draft.session.max_bytes];
    const onProgress = (fraction: number) => {
      progress.value = fraction;
    };
    this.#setBusy(true);
    try {
      const { code } = this.#original;
      const options = { signal, onProgress };
      const sent = await sendReply(this.#client, code, this.#readContent(), maxBytes, options);
      if (!signal.aborted) this.#showSent(sent);
    } catch (error) {
      if (signal.aborted) return;
      this.#setBusy(false);
      getElement("reply-send").focus();
      showProblem(describeReplyError(error, maxBytes), t("replyKept"));
    }
  }

  #showSent({ content, grant, refused }: SentReply): void {
    this.#resetForm();
    const accepted = getAddresses([...content.to, ...content.cc]).filter(
      (address) => !refused.includes(address),
    );
    const result = getElement("reply-result");
    result.append(...renderExplanation(getExplanation("replySent", accepted.join(", "))));
    if (refused.length)
      result.append(createElement("p", {}, t("replyPartlyRefused", refused.join(", "))));
    getElement("reply-sent-save").onclick = () => this.#saveCopy(content, grant);
    sentNotice.className = refused.length ? "warn" : "good";
    sentNotice.hidden = false;
    sentNotice.focus();
  }

  async #saveCopy(content: ReplyContent, grant?: ReplyGrant): Promise<void> {
    try {
      const copy = await this.#client.exportReply(content, grant);
      saveFile(copy, `${sanitiseFileName(content.subject, "reply")}.eml`);
    } catch (error) {
      console.info(error);
      showProblem(getExplanation("unreadable"));
    }
  }
}
