import { canonicalizeAddress } from "../format/address";
import { getFieldValues, type Headers } from "../format/fields";
import { MAGIC_PREFIX } from "../format/header";
import type { Mailbox } from "./header-text";
import { type Mail, parseMailboxes } from "./parse";

const formatAddressSet = (mailboxes: readonly Mailbox[]) =>
  [...new Set(mailboxes.map(({ address }) => canonicalizeAddress(address) ?? address))]
    .sort()
    .join(", ");

/** The outer From and Reply-To addresses, where they differ from those of `mail`. */
export function findOuterDifferences(
  outer: Headers,
  mail: Mail,
): { from?: string; replyTo?: string } {
  if (outer.text.startsWith(MAGIC_PREFIX)) return {};
  const getOuterAddresses = (name: string) =>
    formatAddressSet(getFieldValues(outer, name).flatMap(parseMailboxes));
  const [from, replyTo] = [getOuterAddresses("from"), getOuterAddresses("reply-to")];
  return {
    ...(from !== formatAddressSet(mail.from) && { from }),
    ...(replyTo && replyTo !== formatAddressSet(mail.replyTo) && { replyTo }),
  };
}
