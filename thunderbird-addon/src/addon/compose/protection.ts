/** A message's protection level: that of the weakest key or code that it is sealed to. */

import { CODE_SCHEME_ID } from "../../lib/format/access-code";
import { getScheme } from "../../lib/format/stanzas";
import { getSchemeNames, SCHEMES } from "../../lib/format/suites";
import type { ReadyAccount } from "../accounts/audit";
import { t } from "../platform/i18n";
import type { RecipientKeyStatus } from "./recipient-status";

export interface Protection {
  readonly weakest: string;
  /** Names the weaker keys, if a recipient has a post-quantum key and the message is weaker. */
  readonly weakening: string | undefined;
}

export function assessProtection(
  sender: ReadyAccount,
  recipientStatuses: readonly RecipientKeyStatus[],
): Protection {
  const recipientKeys = recipientStatuses.flatMap(({ keys }) => keys);
  const keys = [...recipientKeys, sender.key.public, sender.recovery ?? []].flat();
  const hasCode = recipientStatuses.some(({ code, mayHaveCode }) => code || mayHaveCode);
  const schemeIds = keys.map((key) => SCHEMES[getScheme(key)].id);
  const [weakest = ""] = getSchemeNames(hasCode ? [...schemeIds, CODE_SCHEME_ID] : schemeIds);
  const causes = keys
    .filter(({ scheme }) => scheme !== "post-quantum")
    .map(({ kind, name }) =>
      t(`weakKey_${kind === "gateway" || kind === "recovery" ? kind : "person"}`, name),
    );
  if (hasCode) causes.push(t("weakKey_code"));
  const isWeakened = causes.length && recipientKeys.some(({ scheme }) => scheme === "post-quantum");
  const weakening = isWeakened ? t("weakenedBy", [...new Set(causes)].join(", ")) : undefined;
  return { weakest, weakening };
}
