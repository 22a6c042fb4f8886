/** The form that takes a sealed file and an access code. */

import { formatSize } from "../lib/render/size";
import { codeField, getElement, readEnteredCode, setSubmitHandler, showError } from "./form";
import { getExplanation, t } from "./i18n";
import type { MessageSource } from "./message-source";
import { showMessage } from "./message-view";
import { ReplyForm } from "./reply/reply-form";
import { WorkerClient } from "./worker-client";

const fileField = getElement<HTMLInputElement>("file");
const progress = getElement<HTMLProgressElement>("progress");

function showOpenForm(replyForm: ReplyForm): void {
  replyForm.setOriginal();
  document.body.dataset.view = "open";
  getElement("message").replaceChildren();
}

function handleFileChange(): void {
  const [file] = fileField.files ?? [];
  getElement("chosen").textContent = file
    ? `${file.name} (${formatSize(file.size)})`
    : t("dropHint");
  showError();
  if (file) codeField.focus();
}

function handleDrop(event: DragEvent, replyForm: ReplyForm): void {
  const files = event.dataTransfer?.files;
  if (!files?.length) return;
  event.preventDefault();
  if (replyForm.attachFiles(files)) return;
  if (getElement("form").dataset.busy || getElement<HTMLFieldSetElement>("actions").disabled)
    return;
  showOpenForm(replyForm);
  document.body.dataset.source = "file";
  if (files.length > 1) {
    showError(getExplanation("manyFiles"), fileField);
    return;
  }
  fileField.files = files;
  handleFileChange();
}

function showProgress(fraction: number): void {
  progress.value = fraction;
}

async function openSelectedMessage(
  workerClient: WorkerClient,
  replyForm: ReplyForm,
  pageSource?: MessageSource,
) {
  const source = document.body.dataset.source === "link" ? pageSource : undefined;
  const [file] = fileField.files ?? [];
  if (!source && !file) return showError(getExplanation("noFile"), fileField);
  const code = readEnteredCode();
  if (!code) return;
  progress.removeAttribute("value");
  const input = (await source?.getInput(code, showProgress)) ?? (file as File);
  if (!(input instanceof Blob || input instanceof MessagePort)) return showError(input);
  const result = await workerClient.openMessage(input, code, showProgress);
  if (result.kind === "streamError") return showError(source?.describeError(result.detail));
  if (result.kind === "message") {
    // An entry of its own, so that Back returns to the form with the code still in it.
    if (!history.state) history.pushState("message", "");
    const buildQuote = await showMessage(result.message, workerClient);
    const outerMessageId = source?.outerMessageId ?? result.message.outerMessageId;
    return replyForm.setOriginal({
      message: { ...result.message, outerMessageId },
      code,
      buildQuote,
    });
  }
  if (result.kind !== "error") return;
  console.info(result.detail);
  showError(getExplanation(result.code), result.code === "wrongCode" ? codeField : fileField);
}

export function startOpenForm(source?: MessageSource): void {
  if (source) document.body.dataset.source = "link";
  const workerClient = new WorkerClient();
  const replyForm = new ReplyForm(workerClient);
  setSubmitHandler(() =>
    openSelectedMessage(workerClient, replyForm, source).catch((error) => {
      console.error(error);
      showError(getExplanation("unreadable"), fileField);
    }),
  );
  fileField.onchange = handleFileChange;
  // Accept drops anywhere: the browser's default action would navigate away from the page.
  addEventListener("dragover", (event) => event.preventDefault());
  addEventListener("drop", (event) => handleDrop(event, replyForm));
  history.replaceState(null, ""); // a reload keeps the state, but not the message
  const closeMessage = () => {
    if (document.body.dataset.view !== "message") return;
    showOpenForm(replyForm);
    workerClient.restartWorker();
    getElement<HTMLFieldSetElement>("actions").disabled = false;
    fileField.value = "";
    handleFileChange();
    (document.body.dataset.source === "link" ? codeField : fileField).focus();
  };
  addEventListener("popstate", () => {
    if (replyForm.confirmDiscard()) closeMessage();
    else history.pushState("message", "");
  });
  getElement("another").onclick = () => {
    if (!replyForm.confirmDiscard()) return;
    document.body.dataset.source = "file";
    closeMessage();
  };
  getElement("close").onclick = () => {
    if (!replyForm.confirmDiscard()) return;
    codeField.value = "";
    closeMessage();
  };
}
