/** Offers access codes for recipients with no key. A code is stored only after it was displayed. */

import { AccessCode } from "../../lib/format/access-code";
import type { SecretKey } from "../../lib/keys/secret-key";
import { fetchReaderUrl, registerCodes } from "../accounts/access-codes";
import { showDialog } from "../platform/dialog";
import { t } from "../platform/i18n";
import { getSessionValue, removeSessionValues, setSessionValue } from "../platform/session";
import type { RecipientKeyStatus } from "./recipient-status";

/** Reuses the code offered under `key`: the user may have shared it before going back. */
async function getOrCreateOfferedCode(key: string): Promise<AccessCode> {
  const offeredText = await getSessionValue<string>(key);
  const code = offeredText ? AccessCode.parse(offeredText) : AccessCode.generate();
  await setSessionValue(key, code.text);
  return code;
}

/** Returns `recipientStatuses` with a code for each eligible one, or undefined if cancelled. */
export async function offerCodes(
  sender: SecretKey,
  recipientStatuses: readonly RecipientKeyStatus[],
) {
  const getSessionKey = (address: string) => `offered:${sender.public.name} ${address}`;
  const eligibleAddresses = recipientStatuses
    .filter(({ mayHaveCode }) => mayHaveCode)
    .map(({ address }) => address);
  const offers = eligibleAddresses.map(
    async (address) => [address, await getOrCreateOfferedCode(getSessionKey(address))] as const,
  );
  const newCodes = new Map(await Promise.all(offers));
  const mayHaveOtherCode = recipientStatuses.some(
    ({ mayHaveCode, gateway }) =>
      mayHaveCode && [gateway?.outcome, gateway?.outcomeIfSensitive].includes("code"),
  );
  const choice = await showDialog({
    title: t(newCodes.size > 1 ? "newCodesTitle" : "newCodeTitle"),
    codes: [...newCodes].map(([address, { text, spoken }]) => ({ address, text, spoken })),
    paragraphs: [
      t("passCodeOn", await fetchReaderUrl()),
      t("codeLasts"),
      ...(mayHaveOtherCode ? [t("codeDiffers")] : []),
    ],
    choices: ["goBack", "sendWithCode"],
  });
  if (choice === "goBack") return undefined;
  await registerCodes(sender, newCodes);
  await removeSessionValues(...eligibleAddresses.map(getSessionKey));
  return recipientStatuses.map((recipientStatus): RecipientKeyStatus => {
    const code = newCodes.get(recipientStatus.address);
    const { address, isIndirect } = recipientStatus;
    return code ? { address, isIndirect, method: "code", keys: [], code } : recipientStatus;
  });
}
