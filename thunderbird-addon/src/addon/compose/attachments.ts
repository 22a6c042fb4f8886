/** The attachments of a compose window. */

import { readBytes } from "../../lib/format/bytes";
import { LocalizedError } from "../platform/i18n";

export interface AttachedFile {
  readonly id: number;
  readonly file: File;
}

/**
 * Use `file.size`: the size in `listAttachments` dates from when the file was attached, or is -1.
 */
export async function listAttachedFiles(tabId: number): Promise<AttachedFile[]> {
  const attachments = await messenger.compose.listAttachments(tabId);
  const pendingFiles = attachments.map(async ({ id, name }) => {
    try {
      const file = await messenger.compose.getAttachmentFile(id);
      await readBytes(file.slice(0, 1));
      return { id, file };
    } catch {
      throw new LocalizedError("unreadableAttachment", name);
    }
  });
  return Promise.all(pendingFiles);
}

/** An attachment from another message is a temporary file that is deleted when it is detached. */
export const copyAttachedFile = async ({ id, file }: AttachedFile): Promise<AttachedFile> => ({
  id,
  file: new File([await readBytes(file)], file.name, { type: file.type }),
});
