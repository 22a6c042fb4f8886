/** Finds the sealed message in mail that forwards it as an attachment. */

import { type Data, getSize } from "../lib/format/bytes";
import { CONTAINER_NAME } from "../lib/format/outer";
import { type Attachment, parseMail } from "../lib/mime/parse";

// The MIME parser holds the whole file in memory several times.
const MAX_FILE_BYTES = 100_000_000;
const MAX_DEPTH = 5;

const isMessage = ({ name, type }: Attachment) => type === "message/rfc822" || /\.eml$/i.test(name);

/** The containers at any depth of `message`, and whether any text there is a sealed mail's notice. */
export async function findForwardedContainers(
  message: Data,
  depth = 0,
): Promise<{ containers: Data[]; hasNotice: boolean; hasLink: boolean }> {
  const found = { containers: [] as Data[], hasNotice: false, hasLink: false };
  if (getSize(message) > MAX_FILE_BYTES || depth > MAX_DEPTH) return found;
  const { attachments, text, html, tooManyParts } = await parseMail([{ data: message }]);
  found.hasNotice = (text || html || "").includes(CONTAINER_NAME);
  found.hasLink = /\/read\?m=[0-9a-f]{32}/.test(text || html || "");
  for (const attachment of tooManyParts ? [] : attachments) {
    if (attachment.name === CONTAINER_NAME) found.containers.push(attachment.data);
    if (!isMessage(attachment)) continue;
    const nested = await findForwardedContainers(attachment.data, depth + 1);
    found.containers.push(...nested.containers);
    found.hasNotice ||= nested.hasNotice;
    found.hasLink ||= nested.hasLink;
  }
  return found;
}
