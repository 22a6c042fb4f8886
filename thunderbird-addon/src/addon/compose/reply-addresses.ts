/** Computes a reply's recipients from the inner headers, since the outer ones can be forged. */

import { canonicalizeAddress } from "../../lib/format/address";
import { getFieldValues, type Headers } from "../../lib/format/fields";
import { formatMailbox, type Mailbox } from "../../lib/mime/header-text";
import { type Mail, parseMailboxes } from "../../lib/mime/parse";

type Fields = Pick<messenger.ComposeDetails, "to" | "cc" | "bcc" | "replyTo">;

const getAddressKey = ({ address }: Mailbox) => canonicalizeAddress(address) ?? address;

/** `native`, which Thunderbird derived from the outer headers, only identifies a reply-all. */
export function getReplyAddresses(
  mail: Mail,
  outer: Headers,
  native: Fields,
  ownAddresses: string[],
): Fields {
  const getOuterAddresses = (...names: string[]) =>
    names
      .flatMap((name) => getFieldValues(outer, name))
      .flatMap(parseMailboxes)
      .map(getAddressKey);
  const isOwnMessage = mail.from.some((mailbox) => ownAddresses.includes(getAddressKey(mailbox)));
  const replyTargets = isOwnMessage
    ? getOuterAddresses("to")
    : getOuterAddresses("from", "reply-to", "mail-reply-to");
  const isReplyAll = [...native.to, ...native.cc]
    .flatMap(parseMailboxes)
    .map(getAddressKey)
    .some(
      (address) =>
        !replyTargets.includes(address) && getOuterAddresses("to", "cc").includes(address),
    );

  const seen = new Set<string>();
  const removeDuplicates = (mailboxes: readonly Mailbox[]) =>
    mailboxes.filter(
      (mailbox) =>
        mailbox.address && !seen.has(getAddressKey(mailbox)) && seen.add(getAddressKey(mailbox)),
    );
  const getOtherRecipients = (mailboxes: readonly Mailbox[]) =>
    isReplyAll
      ? removeDuplicates(
          mailboxes.filter((mailbox) => !ownAddresses.includes(getAddressKey(mailbox))),
        )
      : [];
  const author = mail.replyTo.length ? mail.replyTo : mail.from;
  return {
    to: [...removeDuplicates(isOwnMessage ? mail.to : author), ...getOtherRecipients(mail.to)].map(
      formatMailbox,
    ),
    cc: getOtherRecipients(mail.cc).map(formatMailbox),
    // Thunderbird copies these from the user's own mail; otherwise they are identity settings.
    bcc: getFieldValues(outer, "bcc").length ? [] : native.bcc,
    replyTo: getFieldValues(outer, "reply-to").length ? [] : native.replyTo,
  };
}
