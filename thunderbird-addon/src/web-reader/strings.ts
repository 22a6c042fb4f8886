/** The reader's texts that depend on a value. */

import { CODE_LENGTH, type InvalidCodeError } from "../lib/format/access-code";
import type { Labels } from "../lib/render/message";
import { type Explanation, getExplanation, t } from "./i18n";
import type { ReaderMessage } from "./protocol";

export const LABELS: Labels = {
  from: t("fieldFrom"),
  replyTo: t("fieldReplyTo"),
  to: t("fieldTo"),
  cc: t("fieldCc"),
  date: t("fieldDate"),
  files: t("attachments"),
  save: t("save"),
  remoteBlocked: t("remoteBlocked"),
  largeImages: t("largeImages"),
  tooManyParts: t("tooManyParts"),
};

export function describeInvalidCode({ length, stray }: InvalidCodeError): Explanation {
  if (stray) return getExplanation("invalidCode", stray);
  if (!length) return getExplanation("emptyCode");
  const key = length < CODE_LENGTH ? "shortCode" : "longCode";
  return getExplanation(key, `${CODE_LENGTH}`, `${length}`);
}

export function describeVerdict({ verdict, signer, wasSignerChecked }: ReaderMessage): Explanation {
  if (verdict.verified) return getExplanation(`verified_${verdict.by}`, signer.name);
  const reason = verdict.reason === "unknown" && !wasSignerChecked ? "unchecked" : verdict.reason;
  return [t("unverified"), t(`unverified_${reason}`, signer.name, location.hostname)];
}
