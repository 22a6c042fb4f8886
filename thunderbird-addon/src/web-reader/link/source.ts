/** The message of a link, `?m=ID`: it is opened while it downloads. */

import { type AccessCode, CODE_SCHEME_ID } from "../../lib/format/access-code";
import { KIB } from "../../lib/format/bytes";
import { OpenError } from "../../lib/format/errors";
import { readHeader } from "../../lib/format/header";
import { type Blocks, ByteReader } from "../../lib/format/streams";
import { parseMessageIds } from "../../lib/mime/header-text";
import { formatSize } from "../../lib/render/size";
import { receiveBlocks, StreamError } from "../block-channel";
import { codeField, getElement, showError } from "../form";
import { type Explanation, getExplanation, t } from "../i18n";
import type { MessageInput, MessageSource } from "../message-source";
import { SERVER, startNetworkWorker } from "../network";
import type { DownloadStatus, LinkFailure } from "./download";
import type { LinkRequest, MetadataResponse } from "./worker";

/** The worker's bundle, inlined by build.mjs so that the reader is a single file. */
declare const LINK_WORKER_SOURCE: string;

const HEADER_RANGE_BYTES = 64 * KIB;
const FINAL_FAILURES: readonly LinkFailure[] = ["linkUnknown", "linkExpired", "linkWithdrawn"];

export class LinkSource implements MessageSource {
  outerMessageId: string | undefined;
  readonly #workerPort: Promise<MessagePort>;

  private constructor(linkId: string) {
    const url = `${SERVER}/v1/links/content/${linkId}`;
    this.#workerPort = startNetworkWorker(LINK_WORKER_SOURCE, url);
    this.#fetchSize().then(
      () => codeField.focus(),
      (error) => showError(this.describeError(error.message)),
    );
  }

  /** Undefined unless the page's URL is a link. Mail programs may append punctuation to it. */
  static fromLocation(): LinkSource | undefined {
    const value = new URLSearchParams(location.search.toLowerCase()).get("m");
    if (value === null) return undefined;
    return new LinkSource(/^[0-9a-f]{32}/.exec(value)?.[0] ?? "incomplete");
  }

  async getInput(
    code: AccessCode,
    onProgress: (fraction: number) => void,
  ): Promise<MessageInput | Explanation> {
    try {
      const size = await this.#fetchSize();
      if (!(await this.#hasStanzaFor(code, size))) {
        codeField.focus();
        return getExplanation("wrongCode");
      }
      return await this.#openRange(0, size, (offset) =>
        onProgress(Math.floor((100 * offset) / size) / 100),
      );
    } catch (error) {
      if (error instanceof OpenError) return getExplanation("damaged");
      if (!(error instanceof StreamError)) throw error;
      return this.describeError(error.message);
    }
  }

  describeError(detail: string): Explanation {
    getElement("link-status").textContent = "";
    const finalFailure = FINAL_FAILURES.find((each) => each === detail);
    if (finalFailure) document.body.dataset.link = "ended"; // hides the code field
    return getExplanation(finalFailure ?? "linkUnavailable");
  }

  /** Returns the port for the worker's responses. */
  async #sendRequest(request: LinkRequest, ...ports: MessagePort[]): Promise<MessagePort> {
    const { port1, port2 } = new MessageChannel();
    (await this.#workerPort).postMessage(request, [port2, ...ports]);
    return port1;
  }

  async #fetchSize(): Promise<number> {
    const port = await this.#sendRequest(undefined);
    const { data } = await new Promise<MessageEvent<MetadataResponse>>((resolve) => {
      port.onmessage = resolve;
    });
    if ("error" in data) throw new StreamError(data.error);
    getElement("link-size").textContent = t("linkSize", formatSize(data.size));
    [this.outerMessageId] = parseMessageIds(data.messageId);
    return data.size;
  }

  /** Returns a port for `receiveBlocks`. */
  async #openRange(start: number, stop: number, onOffset?: (offset: number) => void) {
    const { port1, port2 } = new MessageChannel();
    const statusPort = await this.#sendRequest({ start, stop }, port2);
    statusPort.onmessage = ({ data }: MessageEvent<DownloadStatus>) => {
      const [element, text] = [getElement("link-status"), data.isRetrying ? t("linkRetrying") : ""];
      if (element.textContent !== text) element.textContent = text; // or it is announced again
      onOffset?.(data.offset);
    };
    return port1;
  }

  /** It stops short of the last byte, so that a wrong code never counts as a fetch. */
  async *#readStart(size: number): Blocks {
    for (let start = 0; start < size - 1; start += HEADER_RANGE_BYTES)
      yield* receiveBlocks(
        await this.#openRange(start, Math.min(start + HEADER_RANGE_BYTES, size - 1)),
      );
  }

  async #hasStanzaFor(code: AccessCode, size: number): Promise<boolean> {
    const stanzas = await readHeader(new ByteReader(this.#readStart(size)));
    const attempts = stanzas
      .filter(({ schemeId }) => schemeId === CODE_SCHEME_ID)
      .map(({ wrapped }) => code.unwrapSecret(wrapped));
    return Promise.any(attempts).then(Boolean, () => false);
  }
}
