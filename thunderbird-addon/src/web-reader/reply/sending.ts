/** The requests of a reply. The server gets the code's token, addresses and ciphertext. */

import type { AccessCode } from "../../lib/format/access-code";
import type { Mailbox } from "../../lib/mime/header-text";
import { formatSize } from "../../lib/render/size";
import { ApiError, type RequestOptions } from "../api-client";
import { type Explanation, type ExplanationKey, getExplanation } from "../i18n";
import type { WorkerClient } from "../worker-client";
import type { ReplyContent, ReplySession } from "./draft";
import type { ReplyGrant } from "./sealing";

const TOO_LARGE = 413;
const ERROR_KEYS: Readonly<Record<number, ExplanationKey>> = {
  0: "replyUnreachable",
  403: "replyRefused",
  404: "replyUnknown",
  409: "replyCancelled",
  [TOO_LARGE]: "replyTooLarge",
  422: "replyRefused",
  429: "replyLimited",
};

export interface SentReply {
  readonly content: ReplyContent;
  readonly grant: ReplyGrant;
  /** The recipients that the mail server did not accept. */
  readonly refused: readonly string[];
}

export const getAddresses = (mailboxes: readonly Mailbox[]) =>
  mailboxes.map(({ address }) => address);

export function describeReplyError(error: unknown, maxBytes = 0): Explanation {
  console.info(error);
  if (!(error instanceof ApiError)) return getExplanation("replyUnsealed");
  const value = error.status === TOO_LARGE ? formatSize(maxBytes) : error.message;
  return getExplanation(ERROR_KEYS[error.status] ?? "replyFailed", value);
}

export async function fetchSession(client: WorkerClient, code: AccessCode, addresses: string[]) {
  const body = { token: await code.deriveToken(), addresses };
  return client.api.sendRequest<ReplySession>({ route: "session", body });
}

/** Each attempt has a new key, which signs this one reply and is then dropped. */
export async function sendReply(
  client: WorkerClient,
  code: AccessCode,
  content: ReplyContent,
  maxBytes: number,
  options: RequestOptions,
): Promise<SentReply> {
  const [to, cc] = [getAddresses(content.to), getAddresses(content.cc)];
  const [token, key] = await Promise.all([code.deriveToken(), client.generateReplyKey()]);
  const body = { token, key: key.public.token, addresses: [...to, ...cc] };
  const grant = await client.api.sendRequest<ReplyGrant>({ route: "certificate", body }, options);
  const container = await client.sealReply(content, key, grant);
  if (container.size > maxBytes) throw new ApiError(TOO_LARGE, "");
  const envelope = { token, to, cc, message_id: grant.message_id, references: content.references };
  const { refused } = await client.api.sendRequest<{ refused: string[] }>(
    { route: "upload", body: new Blob([JSON.stringify(envelope), "\n", container]) },
    options,
  );
  return { content, grant, refused };
}
