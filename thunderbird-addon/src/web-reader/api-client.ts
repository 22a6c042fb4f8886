/** The page's client for the worker that may connect to the key server. */

import type { Json } from "../lib/keys/statement";
import { SERVER, startNetworkWorker } from "./network";
import type { ApiEvent, ApiRequest } from "./protocol";

/** The worker's bundle, inlined by build.mjs so that the reader is a single file. */
declare const API_WORKER_SOURCE: string;

export class ApiError extends Error {
  /** `status` is the HTTP status, or 0 if there was no usable response. */
  constructor(
    readonly status: number,
    detail: string,
  ) {
    super(detail);
  }
}

export interface RequestOptions {
  readonly onProgress?: (fraction: number) => void;
  readonly signal?: AbortSignal;
}

export class ApiClient {
  readonly #port = startNetworkWorker(API_WORKER_SOURCE, SERVER);

  async sendRequest<Response = Json>(
    request: ApiRequest,
    { onProgress, signal }: RequestOptions = {},
  ): Promise<Response> {
    const [port, { port1, port2 }] = [await this.#port, new MessageChannel()];
    signal?.throwIfAborted();
    signal?.addEventListener("abort", () => port1.postMessage("abort"));
    return new Promise<Response>((resolve, reject) => {
      port1.onmessage = ({ data }: MessageEvent<ApiEvent>) => {
        if ("fraction" in data) onProgress?.(data.fraction);
        else if ("json" in data) resolve(data.json as Response);
        else reject(new ApiError(data.status, data.detail));
      };
      port.postMessage(request, [port2]);
    }).finally(() => port1.close());
  }
}
