/** Downloads one link's ciphertext for the page. It never gets the access code. */

import { getErrorMessage } from "../../lib/format/errors";
import { sendBlocks } from "../block-channel";
import { type DownloadStatus, downloadRange, fetchMetadata, type LinkMetadata } from "./download";

/** With no range, it asks for the metadata. A range's blocks go to the request's second port. */
export type LinkRequest = { readonly start: number; readonly stop: number } | undefined;

export type MetadataResponse = LinkMetadata | { readonly error: string };

function handleRequest(url: string, range: LinkRequest, [port, blockPort]: readonly MessagePort[]) {
  const postResponse = (response: MetadataResponse | DownloadStatus) => port?.postMessage(response);
  if (range && blockPort)
    return sendBlocks(blockPort, downloadRange(url, range.start, range.stop, postResponse));
  fetchMetadata(url).then(postResponse, (error) => postResponse({ error: getErrorMessage(error) }));
}

addEventListener(
  "message",
  ({ data: url, ports: [port] }: MessageEvent<string>) => {
    // The URL is fixed by the first message, which precedes any opened mail.
    (port as MessagePort).onmessage = ({ data, ports }) => handleRequest(url, data, ports);
    postMessage("ready");
  },
  { once: true },
);
