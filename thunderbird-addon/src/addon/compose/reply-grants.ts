/** Tells the key server whom a message's code holders may reply to. */

import { canonicalizeAddress, getDomain } from "../../lib/format/address";
import { getFieldValues, readHeaders } from "../../lib/format/fields";
import { MAX_REPLY_RECIPIENTS } from "../../lib/format/limits";
import type { Piece } from "../../lib/format/pieces";
import { parseMailboxes } from "../../lib/mime/parse";
import { createOwner, requireDirectory } from "../accounts/server";
import type { SealDecision } from "./send-decision";

/** Only the addresses that `inner` shows count, so a blind copy stays hidden from the holders. */
export async function grantReplies(decision: SealDecision, inner: readonly Piece[]): Promise<void> {
  const codes = decision.recipientStatuses.flatMap(({ address, code }) =>
    code ? [[address, code] as const] : [],
  );
  if (!codes.length) return;
  const { own, takesReplies } = await (await requireDirectory()).getDocument();
  if (!takesReplies) return;
  const headers = await readHeaders(inner[0]?.data ?? new Blob());
  const addresses = ["from", "reply-to", "to", "cc"]
    .flatMap((name) => getFieldValues(headers, name))
    .flatMap(parseMailboxes)
    .flatMap(({ address }) => canonicalizeAddress(address) ?? [])
    .filter((address) => own.includes(getDomain(address)));
  const owner = await createOwner(decision.sender.key);
  await owner.grantReplies(codes, [...new Set(addresses)].slice(0, MAX_REPLY_RECIPIENTS));
}
