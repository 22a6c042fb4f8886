/** Messages between the page and its workers. */

import type { Verdict } from "../lib/format/verdict";
import type { SecretKey } from "../lib/keys/secret-key";
import type { Json } from "../lib/keys/statement";
import type { Mail } from "../lib/mime/parse";
import type { MessageInput } from "./message-source";
import type { ReplyContent } from "./reply/draft";
import type { ReplyGrant } from "./reply/sealing";

export type WorkerTask =
  | {
      readonly kind: "open";
      readonly input: MessageInput;
      readonly code: string;
      /** The response of /v1/signers, or undefined if the request failed. */
      readonly signers: Json | undefined;
    }
  | { readonly kind: "export" | "generateKey" }
  | {
      readonly kind: "sealReply";
      readonly content: ReplyContent;
      readonly key: SecretKey;
      readonly grant: ReplyGrant;
    }
  | { readonly kind: "exportReply"; readonly content: ReplyContent; readonly grant?: ReplyGrant };

export interface ReaderMessage {
  readonly mail: Mail;
  readonly verdict: Verdict;
  readonly signer: { readonly name: string; readonly fingerprint: string };
  readonly wasSignerChecked: boolean;
  readonly outerDiffers: boolean;
  /** The file was ordinary mail with the sealed message attached. */
  readonly wasForwarded: boolean;
  /** The body exceeded the display limits, and was moved to the attachments. */
  readonly tooLong: boolean;
  readonly outerMessageId: string | undefined;
  /** False if the server is known not to take replies. */
  readonly takesReplies: boolean;
}

export type ErrorCode =
  | "wrongFile"
  | "noticeOnly"
  | "linkNotice"
  | "manyMessages"
  | "needsKey"
  | "wrongCode"
  | "damaged"
  | "unreadable";

export type WorkerResult =
  | { readonly kind: "message"; readonly message: ReaderMessage }
  | { readonly kind: "blob"; readonly data: Blob }
  | { readonly kind: "key"; readonly key: SecretKey }
  | { readonly kind: "streamError"; readonly detail: string }
  | { readonly kind: "error"; readonly code: ErrorCode; readonly detail: string };

export type WorkerEvent =
  | WorkerResult
  | { readonly kind: "progress"; readonly fraction: number }
  /** The page responds on the task's port, as for the task's `signers`. */
  | { readonly kind: "signersRequest" };

export interface ApiRequest {
  readonly route: "signers" | "session" | "certificate" | "upload";
  readonly body?: Json | Blob;
}

/** `status` is 0 if there was no usable response. */
export type ApiEvent =
  | { readonly fraction: number }
  | { readonly json: Json }
  | { readonly status: number; readonly detail: string };
