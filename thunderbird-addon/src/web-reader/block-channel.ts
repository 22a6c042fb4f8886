/** A stream of blocks over a MessagePort. Safari cannot transfer a ReadableStream. */

import type { Bytes } from "../lib/format/bytes";
import { getErrorMessage } from "../lib/format/errors";

type BlockEvent = { readonly block: Bytes | undefined } | { readonly error: string };

const PREFETCHED_BLOCKS = 4;

/** The sender failed. Its message is that of the sender's error. */
export class StreamError extends Error {}

/** Each block must have a buffer of its own, which is transferred. */
export function sendBlocks(port: MessagePort, blocks: AsyncGenerator<Bytes, undefined>): void {
  const postEvent = (event: BlockEvent, transfer: Transferable[] = []) =>
    port.postMessage(event, transfer);
  port.onmessage = ({ data }) =>
    data === "cancel"
      ? blocks.return(undefined)
      : blocks.next().then(
          ({ value: block }) => postEvent({ block }, block && [block.buffer]),
          (error) => postEvent({ error: getErrorMessage(error) }),
        );
}

export async function* receiveBlocks(port: MessagePort): AsyncGenerator<Bytes, undefined> {
  const events = new ReadableStream<BlockEvent>({
    start(controller) {
      port.onmessage = ({ data }) => controller.enqueue(data);
    },
  }).getReader();
  for (let count = 0; count < PREFETCHED_BLOCKS; count++) port.postMessage("next");
  try {
    for (;;) {
      const event = (await events.read()).value as BlockEvent;
      if ("error" in event) throw new StreamError(event.error);
      if (!event.block) return;
      port.postMessage("next");
      yield event.block;
    }
  } finally {
    port.postMessage("cancel");
    port.close();
  }
}
