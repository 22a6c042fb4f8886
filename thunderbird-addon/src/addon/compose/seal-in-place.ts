/** Without the bridge: seals a message by replacing the content of its compose window. */

import { CONTAINER_NAME, SEALED_SUBJECT } from "../../lib/format/outer";
import { sealMessage } from "../../lib/format/seal";
import type { Stopwatch } from "../../lib/format/stopwatch";
import { formatSize } from "../../lib/render/size";
import { openRawMessage } from "../display/opened-messages";
import { showDialog } from "../platform/dialog";
import { LocalizedError, t } from "../platform/i18n";
import { throttleProgress } from "../platform/status";
import { copyAttachedFile, listAttachedFiles } from "./attachments";
import { recordBlindCopies } from "./blind-copies";
import { showProgressLabel } from "./button";
import { hasOriginalContent, swapInSealedContent } from "./content-swap";
import { getComposeContext } from "./context";
import { buildInnerMessage } from "./inner-message";
import type { SendPlan } from "./plan";
import { prefillComposeWindow } from "./prefill";
import { confirmReminders } from "./reminders";
import { grantReplies } from "./reply-grants";
import { getIncludedRecipients, getSealParameters, recordSeal } from "./sealing";
import type { SealDecision } from "./send-decision";

const { compose } = messenger;
// Thunderbird holds an attachment's base64 in one string, of at most 2^30 characters.
const MAX_BYTES = 780_000_000;
const LONG_PAUSE_BYTES = 200_000_000;
const COMPARED_FIELDS = ["from", "to", "cc", "bcc", "subject", "plainTextBody"] as const;
export const CANCEL = { cancel: true } as const;

async function confirmSize(bytes: number): Promise<boolean> {
  if (bytes > MAX_BYTES)
    throw new LocalizedError("tooLarge", formatSize(bytes), formatSize(MAX_BYTES));
  if (bytes < LONG_PAUSE_BYTES) return true;
  const paragraphs = [t("willPause", formatSize(bytes))];
  const choices = ["goBack", "sendAnyway"] as const;
  return (await showDialog({ title: t("willPauseTitle"), paragraphs, choices })) === "sendAnyway";
}

/** Restores a window that an earlier send left sealed without Thunderbird reporting failure. */
export async function undoEarlierSeal(tabId: number, subject: string): Promise<void> {
  const [first, ...others] = await compose.listAttachments(tabId);
  if (hasOriginalContent(tabId)) throw new LocalizedError("wasSealed");
  if (subject !== SEALED_SUBJECT || first?.name !== CONTAINER_NAME || others.length) return;
  await prefillComposeWindow(
    tabId,
    await openRawMessage(await compose.getAttachmentFile(first.id)),
    "edit",
  );
  throw new LocalizedError("wasSealed");
}

/**
 * Until now the window has stayed modified, so that closing it offers to save a draft. An autosave
 * may therefore have unlocked it. From here on none can, since autosave skips unmodified windows.
 */
async function blockAutosave(tabId: number, sealedDetails: messenger.ComposeDetails) {
  await compose.setComposeDetails(tabId, { isModified: false });
  const details = await compose.getComposeDetails(tabId);
  if (COMPARED_FIELDS.some((name) => String(details[name]) !== String(sealedDetails[name])))
    throw new LocalizedError("editedWhileSealing");
}

export async function sealInPlace(
  tabId: number,
  details: messenger.ComposeDetails,
  plan: SendPlan,
  decision: SealDecision,
  stopwatch: Stopwatch,
): Promise<messenger.BeforeSend> {
  const attachedFiles = await listAttachedFiles(tabId);
  const textBytes = details.body.length + details.plainTextBody.length;
  const bytes = attachedFiles.reduce((sum, { file }) => sum + file.size, textBytes);
  if (!plan.from || !(await confirmReminders(details, attachedFiles.length))) return CANCEL;
  if (!(await confirmSize(bytes))) return CANCEL;
  await showProgressLabel(tabId, t("sealing"));
  const people = getIncludedRecipients(decision, plan.people);
  const isNew = details.relatedMessageId === undefined;
  const attached = isNew ? attachedFiles : await Promise.all(attachedFiles.map(copyAttachedFile));
  const files = attached.map(({ file }) => file);
  const context = await getComposeContext(tabId);
  const message = await buildInnerMessage(details, plan.from, people, context, files);

  const onProgress = throttleProgress((percent) =>
    showProgressLabel(tabId, t("sealingPercent", percent)),
  );
  await grantReplies(decision, message);
  const { key, recipients, notice, options } = await getSealParameters(decision, stopwatch);
  const container = await sealMessage(message, key, recipients, { ...options, onProgress });
  await recordBlindCopies(message, people.bcc);
  await recordSeal(decision, stopwatch, container, container.size);
  await showProgressLabel(tabId, t("handingOver"));
  await blockAutosave(tabId, details);
  return {
    details: await swapInSealedContent(tabId, details, attached, people, container, notice),
  };
}
