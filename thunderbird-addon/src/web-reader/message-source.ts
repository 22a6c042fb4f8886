import type { AccessCode } from "../lib/format/access-code";
import type { Explanation } from "./i18n";

/** A sealed message or a bare container. A port streams a bare container to `receiveBlocks`. */
export type MessageInput = Blob | MessagePort;

/** Supplies the message in place of the file field. */
export interface MessageSource {
  /** Of the mail that led here, once `getInput` has returned a message. */
  readonly outerMessageId: string | undefined;
  /** Called on each submit. The source reports the progress of a stream. */
  getInput(
    code: AccessCode,
    onProgress: (fraction: number) => void,
  ): Promise<MessageInput | Explanation>;
  /** For a stream that failed. `detail` is the message of its error. */
  describeError(detail: string): Explanation;
}
