/** Turns a `SendPlan` into a `SendDecision`. Unsealed fallback requires explicit confirmation. */

import type { ReadyAccount } from "../accounts/audit";
import { removeContactKey } from "../accounts/contacts";
import { showDialog } from "../platform/dialog";
import { formatError, LocalizedError, t } from "../platform/i18n";
import { selectReachable } from "./groups";
import { offerCodes } from "./offer-codes";
import type { SendPlan } from "./plan";
import {
  describeRecipientStatus,
  hasEncryptionMethod,
  type RecipientKeyStatus,
} from "./recipient-status";

export interface SealDecision {
  readonly send: "sealed";
  readonly sender: ReadyAccount;
  readonly recipientStatuses: readonly RecipientKeyStatus[];
}

export type SendDecision = { readonly send: "nothing" | "unsealed" } | SealDecision;

const formatRecipientList = (recipientStatuses: readonly RecipientKeyStatus[]) =>
  recipientStatuses.map(
    (recipientStatus) => `${recipientStatus.address}: ${describeRecipientStatus(recipientStatus)}`,
  );

async function decideWithoutSenderKey(
  state: Exclude<SendPlan["sender"]["state"], "ready">,
  mustSeal: boolean,
) {
  if (state === "notServed") {
    if (mustSeal) throw new LocalizedError("mustSealNoKey");
    return "unsealed";
  }
  // The gateway's `[senders]` may grant an address that the company directory does not.
  const canSendUnsealed = ["new", "noRight"].includes(state) && !mustSeal;
  const choice = await showDialog({
    title: t("notReadyTitle"),
    paragraphs: [t(`own_${state}`), ...(canSendUnsealed ? [t("unsealedMeans")] : [])],
    choices: ["goBack", "openSettings", ...(canSendUnsealed ? (["sendUnsealed"] as const) : [])],
  });
  if (choice === "openSettings") await messenger.runtime.openOptionsPage();
  return choice === "sendUnsealed" ? "unsealed" : "nothing";
}

async function confirmKeyChanges(changed: readonly RecipientKeyStatus[]): Promise<boolean> {
  const choice = await showDialog({
    title: t("changedTitle"),
    paragraphs: [t("changedWhy")],
    items: changed.map(({ address }) => address),
    choices: ["goBack", "acceptChange"],
  });
  if (choice === "goBack") return false;
  await Promise.all(changed.map(({ address }) => removeContactKey(address)));
  return true;
}

function getUnsealedRefusalReason(
  recipientStatuses: readonly RecipientKeyStatus[],
  mustSeal: boolean,
): string | undefined {
  if (mustSeal) return t("mustSeal");
  // Only a recipient who never had a key may get weaker protection.
  if (recipientStatuses.some(({ method }) => method === "withdrawn")) return t("withdrawnMeans");
  const refused = recipientStatuses.filter(
    ({ gateway }) => gateway?.outcome === "refuse" && gateway.outcomeIfSensitive === "refuse",
  );
  if (refused.length) return t("refusedMeans", refused.map(({ address }) => address).join(", "));
  return undefined;
}

function requireLookups(recipientStatuses: readonly RecipientKeyStatus[]): void {
  const failed = recipientStatuses.find(({ method }) => method === "failed");
  if (failed)
    throw new LocalizedError("lookUpFailed", failed.address, describeRecipientStatus(failed));
}

async function confirmSavedKeys(lookupError: Error): Promise<boolean> {
  const choice = await showDialog({
    title: t("savedKeysTitle"),
    paragraphs: [formatError(lookupError), t("savedKeysMean")],
    choices: ["goBack", "useSavedKeys"],
  });
  return choice === "useSavedKeys";
}

/** For a filter: throws wherever a person would be asked to accept a risk to sealed content. */
export function decideUnattendedSend(
  { sender, recipientStatuses, lookupError }: SendPlan,
  mustSeal: boolean,
): SendDecision {
  requireLookups(recipientStatuses);
  if (lookupError) throw lookupError;
  if (sender.state !== "ready") {
    if (!mustSeal && ["notServed", "new", "noRight"].includes(sender.state))
      return { send: "unsealed" };
    throw new LocalizedError(`own_${sender.state}`);
  }
  if (recipientStatuses.some(({ changed }) => changed)) throw new LocalizedError("changedTitle");
  if (recipientStatuses.every(hasEncryptionMethod))
    return { send: "sealed", sender, recipientStatuses };
  const refusalReason = getUnsealedRefusalReason(recipientStatuses, mustSeal);
  if (refusalReason) throw new LocalizedError("filterCannotSeal", refusalReason);
  return { send: "unsealed" }; // ordinary mail, which the gateway's rules then protect
}

export async function decideSend(
  { sender, recipientStatuses, lookupError }: SendPlan,
  mustSeal: boolean,
): Promise<SendDecision> {
  requireLookups(recipientStatuses);
  if (sender.state !== "ready")
    return { send: await decideWithoutSenderKey(sender.state, mustSeal) };
  const invalid = recipientStatuses.find(({ method }) => method === "invalid");
  if (invalid) throw new LocalizedError("invalidAddress", invalid.address);
  if (!recipientStatuses.length) throw new LocalizedError("noRecipients");
  if (lookupError && !(await confirmSavedKeys(lookupError))) return { send: "nothing" };
  const changed = recipientStatuses.filter((recipientStatus) => recipientStatus.changed);
  if (changed.length && !(await confirmKeyChanges(changed))) return { send: "nothing" };
  return decideForRecipients(sender, recipientStatuses, mustSeal);
}

async function decideForRecipients(
  sender: ReadyAccount,
  recipientStatuses: readonly RecipientKeyStatus[],
  mustSeal: boolean,
): Promise<SendDecision> {
  const reachable = selectReachable(recipientStatuses);
  const unreachable = recipientStatuses.filter(
    (recipientStatus) => !hasEncryptionMethod(recipientStatus),
  );
  if (!unreachable.length) return { send: "sealed", sender, recipientStatuses };
  const refusalReason = getUnsealedRefusalReason(recipientStatuses, mustSeal);
  const canSendUnsealed = !refusalReason;
  const offersCodes = unreachable.some(({ mayHaveCode }) => mayHaveCode);
  const choice = await showDialog({
    title: t(offersCodes ? "keylessTitle" : "unreachableTitle"),
    items: formatRecipientList(
      unreachable.map((recipientStatus) => ({
        ...recipientStatus,
        changed: false,
        // The gateway's outcome is for unsealed mail, which is no option then.
        ...(mustSeal && recipientStatus.gateway?.outcome !== "refuse" && { gateway: undefined }),
      })),
    ),
    paragraphs: [...(offersCodes ? [t("codeMeans")] : []), refusalReason ?? t("unsealedMeans")],
    choices: [
      "goBack",
      ...(offersCodes ? (["useCode"] as const) : []),
      ...(reachable.length ? (["leaveOut"] as const) : []),
      ...(canSendUnsealed ? (["sendUnsealed"] as const) : []),
    ],
  });
  if (choice === "useCode") {
    const withCodes = await offerCodes(sender.key, recipientStatuses);
    return withCodes ? decideForRecipients(sender, withCodes, mustSeal) : { send: "nothing" };
  }
  if (choice === "leaveOut") return { send: "sealed", sender, recipientStatuses: reachable };
  return { send: choice === "sendUnsealed" ? "unsealed" : "nothing" };
}
