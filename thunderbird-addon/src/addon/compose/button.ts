/** The compose toolbar button. It polls, because Thunderbird has no event for recipient changes. */

import { formatFingerprint } from "../../lib/keys/fingerprint";
import { formatError, t } from "../platform/i18n";
import { sleep } from "../platform/keepalive";
import { type Severity, type Status, showStatus } from "../platform/status";
import { getComposeContext } from "./context";
import { buildSendPlan } from "./plan";
import { assessProtection } from "./protection";
import {
  describeRecipientStatus,
  hasEncryptionMethod,
  type RecipientKeyStatus,
} from "./recipient-status";

const POLL_INTERVAL_MS = 400;
const STATUS_REFRESH_MS = 30_000;

const activePollers = new Map<number, symbol>();

const getSeverity = (recipientStatus: RecipientKeyStatus): Severity =>
  recipientStatus.method === "failed"
    ? "bad"
    : hasEncryptionMethod(recipientStatus) && !recipientStatus.changed
      ? "good"
      : "warn";

async function buildComposeStatus(
  details: messenger.ComposeDetails,
  mustSeal: boolean,
): Promise<Status> {
  const nativeEncryption = details.selectedEncryptionTechnology;
  if (nativeEncryption?.encryptBody)
    return {
      mood: "idle",
      label: nativeEncryption.name,
      paragraphs: [t("leftAlone", nativeEncryption.name)],
    };
  const { sender, recipientStatuses } = await buildSendPlan(details);
  if (sender.state !== "ready") {
    const severity = sender.state === "notServed" && !mustSeal ? "idle" : "warn";
    return { mood: severity, label: t("notSealed"), paragraphs: [t(`own_${sender.state}`)] };
  }
  if (!recipientStatuses.length)
    return { mood: "idle", label: t("name"), paragraphs: [t("addRecipients")] };
  const { weakest, weakening } = assessProtection(sender, recipientStatuses);
  const common = {
    people: recipientStatuses.map((recipient) => ({
      address: recipient.address,
      mood: getSeverity(recipient),
      how: describeRecipientStatus(recipient),
    })),
    details: [
      ...recipientStatuses.flatMap(({ address, keys: [key] }) =>
        key ? [[address, `${formatFingerprint(key.fingerprint)} (${key.scheme})`] as const] : [],
      ),
      [t("detailScheme"), weakest === "code" ? t("detailCodeScheme") : weakest] as const,
    ],
    paragraphs: [
      ...(weakening ? [weakening] : []),
      ...(mustSeal ? [t("mustSeal")] : []),
      ...(recipientStatuses.some(({ keys }) => keys.length > 1) || sender.recovery
        ? [t("recoveryNote")]
        : []),
      ...(recipientStatuses.some(({ mayHaveCode }) => mayHaveCode) ? [t("codeOnSend")] : []),
      ...(details.attachVCard ? [t("noVCard")] : []),
    ],
  };
  const unreachableCount = String(
    recipientStatuses.filter((recipient) => !hasEncryptionMethod(recipient)).length,
  );
  const hasMethod = (method: RecipientKeyStatus["method"]) =>
    recipientStatuses.some((recipient) => recipient.method === method);
  if (hasMethod("failed")) return { ...common, mood: "bad", label: t("cannotCheck") };
  if (recipientStatuses.some((recipient) => recipient.changed))
    return { ...common, mood: "warn", label: t("keyChanged") };
  if (unreachableCount !== "0") {
    const areCodesSufficient = recipientStatuses.every(
      (recipient) => hasEncryptionMethod(recipient) || recipient.mayHaveCode,
    );
    return {
      ...common,
      mood: "warn",
      label: t(areCodesSufficient ? "needCode" : "cannotSeal", unreachableCount),
    };
  }
  if (weakening) return { ...common, mood: "warn", label: t("sealedWeakened") };
  if (hasMethod("code")) return { ...common, mood: "good", label: t("sealedWithCode") };
  return {
    ...common,
    mood: "good",
    label: t(hasMethod("gateway") ? "sealedGateway" : "sealedEndToEnd"),
  };
}

async function pollComposeWindow(tabId: number, isCurrent: () => boolean): Promise<void> {
  const { mustSeal } = await getComposeContext(tabId);
  let [lastSnapshot, lastUpdateTime] = ["", 0];
  while (isCurrent()) {
    const startTime = performance.now();
    const details = await messenger.compose.getComposeDetails(tabId);
    // Each poll copies the body, so the interval grows with the poll's duration.
    const delayMs = Math.min(
      Math.max(POLL_INTERVAL_MS, 10 * (performance.now() - startTime)),
      5000,
    );
    const { from, to, cc, bcc, newsgroups, attachVCard, selectedEncryptionTechnology } = details;
    const snapshot = [from, to, cc, bcc, newsgroups, attachVCard, selectedEncryptionTechnology];
    if (
      JSON.stringify(snapshot) !== lastSnapshot ||
      startTime - lastUpdateTime > STATUS_REFRESH_MS
    ) {
      [lastSnapshot, lastUpdateTime] = [JSON.stringify(snapshot), startTime];
      const status = await buildComposeStatus(details, mustSeal).catch(
        (error): Status => ({
          mood: "bad",
          label: t("cannotCheck"),
          paragraphs: [formatError(error)],
        }),
      );
      if (isCurrent()) await showStatus(messenger.composeAction, tabId, status);
    }
    await sleep(delayMs);
  }
}

export function resumeButton(tabId: number): void {
  const pollerId = Symbol();
  activePollers.set(tabId, pollerId);
  pollComposeWindow(tabId, () => activePollers.get(tabId) === pollerId).catch(console.warn);
}

/** Polling resets the recipients to those displayed, so it must stop during a send. */
export const pauseButton = (tabId: number): boolean => activePollers.delete(tabId);

export const showProgressLabel = (tabId: number, label: string): Promise<void> =>
  showStatus(messenger.composeAction, tabId, { mood: "idle", label, paragraphs: [] });
