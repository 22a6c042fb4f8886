/** Replaces a compose window's content with the sealed message, and restores it if not sent. */

import { CONTAINER_NAME, SEALED_SUBJECT } from "../../lib/format/outer";
import { createElement } from "../../lib/render/element";
import { LocalizedError } from "../platform/i18n";
import { runWithKeepalive } from "../platform/keepalive";
import type { AttachedFile } from "./attachments";
import type { RecipientFields } from "./recipients";

const { compose } = messenger;

interface OriginalContent {
  readonly details: messenger.ComposeDetails;
  readonly attached: readonly AttachedFile[];
  readonly release: () => void;
  containerId?: number;
}

// In memory only, so the background page is kept alive while an entry exists.
const originals = new Map<number, OriginalContent>();

export const hasOriginalContent = (tabId: number): boolean => originals.has(tabId);

/** Replaces the attachments, and returns the remaining changes for `onBeforeSend` to apply. */
export async function swapInSealedContent(
  tabId: number,
  details: messenger.ComposeDetails,
  attached: readonly AttachedFile[],
  recipients: RecipientFields,
  container: Blob,
  notice: string,
): Promise<messenger.Changes> {
  const { promise, resolve: release } = Promise.withResolvers<void>();
  const original: OriginalContent = { details, attached, release };
  originals.set(tabId, original);
  runWithKeepalive(() => promise);
  const file = new File([container], CONTAINER_NAME, { type: "application/octet-stream" });
  original.containerId = (await compose.addAttachment(tabId, { file })).id;
  for (const { id } of attached) await compose.removeAttachment(tabId, id);
  const [first, ...others] = await compose.listAttachments(tabId);
  if (first?.id !== original.containerId || others.length)
    throw new LocalizedError("changedWhileSealing");
  const signing = details.selectedEncryptionTechnology;
  return {
    subject: SEALED_SUBJECT,
    body: createElement("pre", {}, notice).outerHTML,
    plainTextBody: notice,
    deliveryFormat: "plaintext",
    to: recipients.to.map(({ text }) => text),
    cc: recipients.cc.map(({ text }) => text),
    bcc: recipients.bcc.map(({ text }) => text),
    newsgroups: [],
    priority: "normal",
    customHeaders: [],
    attachVCard: false,
    attachPublicPGPKey: false,
    // An OpenPGP or S/MIME signature would nest the container, and readers check only the top
    // level.
    ...(signing?.signMessage && {
      selectedEncryptionTechnology: { ...signing, signMessage: false },
    }),
    isModified: false,
  };
}

export function discardOriginalContent(tabId: number): void {
  originals.get(tabId)?.release();
  originals.delete(tabId);
}

export async function restoreOriginalContent(tabId: number): Promise<void> {
  const original = originals.get(tabId);
  if (!original) return;
  // Omit the identity: setting it would add its signature and its Bcc again.
  const { type, identityId, relatedMessageId, from, isPlainText, ...fields } = original.details;
  const { selectedEncryptionTechnology: signing, ...rest } = fields;
  const signed = signing?.signMessage && { selectedEncryptionTechnology: signing };
  await compose.setComposeDetails(tabId, { ...rest, ...signed, isModified: true });
  const attachmentIds = (await compose.listAttachments(tabId)).map(({ id }) => id);
  for (const { id, file } of original.attached) {
    if (!attachmentIds.includes(id)) await compose.addAttachment(tabId, { file });
  }
  const container = attachmentIds.find((id) => id === original.containerId);
  if (container !== undefined) await compose.removeAttachment(tabId, container);
  discardOriginalContent(tabId);
}
