import type accounts from "../../../locales/en/accounts.json";
import type common from "../../../locales/en/common.json";
import type compose from "../../../locales/en/compose.json";
import type links from "../../../locales/en/links.json";
import type pane from "../../../locales/en/pane.json";
import type reading from "../../../locales/en/reading.json";
import type replies from "../../../locales/en/replies.json";
import type sending from "../../../locales/en/sending.json";
import { PinMismatchError } from "../../lib/directory/client";
import { ServerError, UnreachableError } from "../../lib/directory/transport";
import { getErrorMessage } from "../../lib/format/errors";

export type MessageKey =
  | keyof typeof accounts
  | keyof typeof common
  | keyof typeof compose
  | keyof typeof links
  | keyof typeof pane
  | keyof typeof reading
  | keyof typeof replies
  | keyof typeof sending;

export const t = (messageKey: MessageKey, ...values: string[]): string =>
  messenger.i18n.getMessage(messageKey, values);

/** An error whose message is already localized. */
export class LocalizedError extends Error {
  constructor(messageKey: MessageKey, ...values: string[]) {
    super(t(messageKey, ...values));
  }
}

export function formatError(error: unknown): string {
  if (error instanceof LocalizedError) return error.message;
  if (error instanceof UnreachableError) return t("serverUnreachable", error.message);
  if (error instanceof PinMismatchError) return t("serverWrong");
  return t(error instanceof ServerError ? "serverSaid" : "unexpected", getErrorMessage(error));
}
