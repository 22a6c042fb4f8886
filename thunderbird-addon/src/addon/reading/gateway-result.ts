/** Reads the verdict that a gateway writes into the mail that it opens (RFC 8601). */

import { canonicalizeAddress } from "../../lib/format/address";
import { getAuthor } from "../../lib/format/author";
import { getFieldValues, type Headers } from "../../lib/format/fields";

const listResultFields = (headers: Headers) =>
  getFieldValues(headers, "authentication-results").filter((value) =>
    /twinseal[ \t]*=/i.test(value),
  );

/**
 * The verified author, if a gateway of `ownDomains` reports one and it is the message's one From.
 * The gateway removes every arriving field that has a `twinseal` result, and so all that match here.
 */
export function getGatewayVerifiedAuthor(
  headers: Headers,
  ownDomains: readonly string[],
): string | undefined {
  const [field, ...others] = listResultFields(headers);
  const [serverId = "", ...results] = field?.split(";").map((part) => part.trim()) ?? [];
  if (others.length || !ownDomains.includes(serverId)) return undefined;
  // The gateway removes "=" and ";" from the reason, so that cannot imitate a property.
  const [, reported] =
    /^twinseal=pass\s(?:.*\s)?header\.from=(\S+)$/s.exec(results.at(-1) ?? "") ?? [];
  const author = getAuthor(headers);
  return reported && author === canonicalizeAddress(reported) ? author : undefined;
}

/** Who signed as the author, if that was someone else. Only for a message with a verified author. */
export function getGatewayVerifiedDelegate(headers: Headers): string | undefined {
  const [field = ""] = listResultFields(headers);
  return /\spolicy\.signer=(\S+)\s+header\.from=\S+\s*$/.exec(field)?.[1];
}

/** Whether the verified author is known only as the holder of an access code, and whose it is. */
export function getGatewayCodeSender(headers: Headers): string | undefined {
  const [field = ""] = listResultFields(headers);
  const match =
    /\spolicy\.auth=access-code\s+(?:policy\.code-sender=(\S+)\s+)?header\.from=\S+\s*$/.exec(
      field,
    );
  return match ? (match[1] ?? "?") : undefined;
}
