/** Builds the localized verification status of an opened message. */

import {
  fetchReplyVerdict,
  fetchSendAsRight,
  getSignerTrust,
  type SignerTrust,
} from "../../lib/directory/trust";
import { OpenError } from "../../lib/format/errors";
import { getTotalSize } from "../../lib/format/pieces";
import { getSchemeNames } from "../../lib/format/suites";
import { getVerdict } from "../../lib/format/verdict";
import { formatFingerprint } from "../../lib/keys/fingerprint";
import type { PublicKey } from "../../lib/keys/public-key";
import { findOuterDifferences } from "../../lib/mime/outer-fields";
import { hasKeyChanged, saveContactKey } from "../accounts/contacts";
import { getDirectory, revocations } from "../accounts/server";
import { reportTimings } from "../accounts/timings";
import { formatError, t } from "../platform/i18n";
import type { Status } from "../platform/status";
import { containsUnreadableMessage } from "../reading/nested-messages";
import { isOwnKey, type OpenedMessage } from "./opened-messages";

export interface VerificationStatus {
  readonly status: Status;
  /** Also shown above the message. Warnings only, since a message could spoof that area. */
  readonly warnings: readonly string[];
}

async function resolveTrust(signer: PublicKey): Promise<SignerTrust> {
  const server = await getDirectory().catch(() => undefined);
  const trust: SignerTrust = server
    ? await getSignerTrust(server, signer)
    : { trustStatus: "unknown", status: undefined };
  const isUnknownOwnKey = trust.trustStatus === "unknown" && (await isOwnKey(signer));
  if (!isUnknownOwnKey) return trust;
  return {
    ...trust,
    trustStatus: (await revocations.isCompromised(signer)) ? "compromised" : "trusted",
  };
}

async function checkSignerKeyChange(signer: PublicKey, { status }: SignerTrust): Promise<boolean> {
  const server = await getDirectory().catch(() => undefined);
  if (!server || !status || signer.kind !== "person" || (await isOwnKey(signer))) return false;
  // Old mail may be signed by a retired key that predates the pinned one.
  if (status !== "current") return false;
  const changed = await hasKeyChanged(server, signer.name, signer.fingerprint).catch(() => true);
  if (!changed) await saveContactKey(signer);
  return changed;
}

function describeOuterMismatches({ outer, mail }: OpenedMessage): string[] {
  const { from, replyTo } = findOuterDifferences(outer, mail);
  return [
    ...(from === undefined ? [] : [t("outerFromDiffers", from)]),
    ...(replyTo === undefined ? [] : [t("outerReplyToDiffers", replyTo)]),
  ];
}

function buildDetails({ opened }: OpenedMessage): Status["details"] {
  const knownSchemes = getSchemeNames(opened.schemeIds);
  const hasOthers = new Set(opened.schemeIds).size > knownSchemes.length;
  const weakest = knownSchemes[0] === "code" ? t("detailCodeScheme") : `${knownSchemes[0]}`;
  return [
    [t("detailSigner"), `${opened.signer.name} (${opened.signer.kind})`.trim()],
    [t("detailFingerprint"), formatFingerprint(opened.signer.fingerprint)],
    [t("detailScheme"), hasOthers ? t("detailOtherScheme") : weakest],
    [t("detailOpenedWith"), formatFingerprint(opened.openedWith?.fingerprint ?? "")],
  ];
}

export async function buildVerificationStatus(
  openedMessage: OpenedMessage,
  messageId: number,
): Promise<VerificationStatus> {
  const { signer, author = "", openedWith, pieces } = openedMessage.opened;
  const trust = await openedMessage.stopwatch.timeStep("lookup", () => resolveTrust(signer));
  if (openedWith) reportTimings(openedWith.name, openedMessage.stopwatch, getTotalSize(pieces));
  const server = await getDirectory().catch(() => undefined);
  const maySendAs =
    trust.trustStatus === "trusted" && (await fetchSendAsRight(server, openedMessage.opened));
  const verdict = getVerdict(
    openedMessage.opened,
    trust.trustStatus,
    await revocations.getEndTime(signer),
    maySendAs,
  );
  const warnings = describeOuterMismatches(openedMessage);
  const hasUnreadablePart = await containsUnreadableMessage(openedMessage.mail);
  if (hasUnreadablePart) warnings.unshift(t("nestedUnreadableWhy"));
  const [weakest] = getSchemeNames(openedMessage.opened.schemeIds);
  const isWeakened = openedWith?.scheme === "post-quantum" && weakest !== "post-quantum";
  const notes = isWeakened ? [t("weakenedWhy")] : [];
  const common = { details: buildDetails(openedMessage), messageId };
  const reply = await fetchReplyVerdict(server, openedMessage.opened);
  if (reply?.verified) {
    const paragraphs = [t("codeReplyWhy", reply.holder, reply.sender), ...warnings, ...notes];
    const label = t(hasUnreadablePart ? "nestedUnreadable" : "codeReply", reply.holder);
    const mood = warnings.length ? "warn" : "good";
    return { status: { mood, label, paragraphs, ...common }, warnings };
  }
  if (!verdict.verified) {
    const unchecked = verdict.reason === "unknown" ? !trust.status : maySendAs === undefined;
    const doubt = t(unchecked ? "doubt_unchecked" : `doubt_${verdict.reason}`, signer.name);
    warnings.unshift(reply ? t("codeReplyDoubt", reply.holder) : doubt);
    const status = {
      mood: "warn",
      label: t("unverified"),
      paragraphs: [...warnings, ...notes],
    } as const;
    return { status: { ...status, ...common }, warnings };
  }
  if (await checkSignerKeyChange(signer, trust)) warnings.unshift(t("signerChanged", author));
  const paragraphs = [
    t(`verifiedWhy_${maySendAs ? "sendAs" : verdict.by}`, author, signer.name),
    ...warnings,
    ...notes,
    ...(verdict.endTime === undefined
      ? []
      : [t("signerEnded", new Date(verdict.endTime * 1000).toLocaleDateString())]),
    ...(trust.status ? [] : [t("revocationUnchecked")]),
  ];
  const verified = t(`verified_${maySendAs ? "sendAs" : verdict.by}`, signer.name, author);
  const label = isWeakened ? t("weakenedLabel", verified) : verified;
  const mood = warnings.length ? "warn" : "good";
  const status = { mood, label: hasUnreadablePart ? t("nestedUnreadable") : label } as const;
  return { status: { ...status, paragraphs, ...common }, warnings };
}

export function buildFailureStatus(error: unknown): Status {
  if (!(error instanceof OpenError)) {
    return { mood: "bad", label: t("failed"), paragraphs: [formatError(error)] };
  }
  const messageKey = error.stage === "unwrap" ? "failedNoKey" : "failedDamaged";
  const details = [[t("detailStage"), `${error.stage}: ${error.message}`]] as const;
  return { mood: "bad", label: t("failed"), paragraphs: [t(messageKey)], details };
}
