/** Builds and seals a reply. It runs in the worker that cannot connect. */

import { getRandomBytes } from "../../lib/format/bytes";
import { expandPieces } from "../../lib/format/pieces";
import { sealMessage } from "../../lib/format/seal";
import { parsePublicKey } from "../../lib/keys/public-key";
import type { SecretKey } from "../../lib/keys/secret-key";
import { getUnixTime } from "../../lib/keys/statement";
import { buildMessage } from "../../lib/mime/build";
import { encodeMailboxList, encodeUnstructuredField, FOLD } from "../../lib/mime/header-text";
import type { ReplyContent } from "./draft";

/** The response of /v1/replies/certificates. */
export interface ReplyGrant {
  readonly certificate: string;
  readonly recipients: readonly { readonly key: string; readonly name: string }[];
  readonly allow_baseline: boolean;
  readonly message_id: string;
  /** The server's clock, as the certificate is checked against the reply's Date. */
  readonly time: number;
}

function buildReply(content: ReplyContent, grant: ReplyGrant | undefined) {
  const date = new Date(1000 * (grant?.time ?? getUnixTime()));
  return buildMessage({
    fields: [
      ["From", encodeMailboxList([content.from])],
      ["To", encodeMailboxList(content.to)],
      ["Cc", encodeMailboxList(content.cc)],
      ["Subject", encodeUnstructuredField(content.subject)],
      ["Date", date.toUTCString().replace("GMT", "+0000")],
      ["Message-ID", grant?.message_id ?? `<${getRandomBytes(16).toHex()}@twinseal.invalid>`],
      ["In-Reply-To", content.references.at(-1) ?? ""],
      ["References", content.references.join(FOLD)],
    ],
    text: content.text,
    files: content.files,
  });
}

/** Without `grant`, the copy of a reply that has not been sent. */
export async function exportReply(content: ReplyContent, grant?: ReplyGrant): Promise<Blob> {
  // Read the files now: a download would fail silently if one has changed.
  const message = await expandPieces(await buildReply(content, grant));
  return new Blob([await message.arrayBuffer()]);
}

export async function sealReply(content: ReplyContent, key: SecretKey, grant: ReplyGrant) {
  const signer = {
    ...key,
    public: await parsePublicKey(`${key.public.token}~${grant.certificate}`),
  };
  const recipients = grant.recipients.map(async ({ key, name }) => ({
    key: await parsePublicKey(key),
    address: name,
  }));
  return sealMessage(await buildReply(content, grant), signer, await Promise.all(recipients), {
    allowOneLayer: grant.allow_baseline,
  });
}
