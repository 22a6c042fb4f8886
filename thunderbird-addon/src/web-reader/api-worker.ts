/** Makes the page's requests to the key server. Of a message, it gets only ciphertext. */

import { requestJson, ServerError } from "../lib/directory/transport";
import type { Json } from "../lib/keys/statement";
import type { ApiEvent, ApiRequest } from "./protocol";

const PATHS = {
  signers: "/v1/signers",
  session: "/v1/replies/sessions",
  certificate: "/v1/replies/certificates",
  upload: "/v1/replies/uploads",
} as const;
const STALL_TIMEOUT_MS = 60_000;
// The server responds once its mail server has scanned the reply.
const RESPONSE_TIMEOUT_MS = 300_000;

/** `fetch` reports no upload progress. Any message on `port` aborts the upload. */
function uploadBlob(url: string, body: Blob, port: MessagePort): Promise<Json> {
  const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
  let timer: ReturnType<typeof setTimeout> | undefined;
  const restartTimer = (timeout: number) => {
    clearTimeout(timer);
    timer = setTimeout(() => request.abort(), timeout);
  };
  port.onmessage = () => request.abort();
  request.upload.onprogress = ({ loaded, total }) => {
    restartTimer(loaded < total ? STALL_TIMEOUT_MS : RESPONSE_TIMEOUT_MS);
    port.postMessage({ fraction: loaded / total } satisfies ApiEvent);
  };
  return new Promise((resolve, reject) => {
    request.onloadend = () => {
      clearTimeout(timer);
      const { status, response } = request;
      if (status === 200 && Array.isArray(response?.refused)) resolve(response);
      else reject(Object.assign(new ServerError(response?.detail), { status }));
    };
    request.open("POST", url);
    request.send(body);
    restartTimer(STALL_TIMEOUT_MS);
  });
}

async function handleRequest(server: string, { route, body }: ApiRequest, port: MessagePort) {
  const url = server + PATHS[route];
  try {
    const json = await (body instanceof Blob
      ? uploadBlob(url, body, port)
      : requestJson(url, body));
    port.postMessage({ json } satisfies ApiEvent);
  } catch (error) {
    const { status = 0, message: detail } = error as ServerError;
    port.postMessage({ status, detail } satisfies ApiEvent);
  }
}

addEventListener(
  "message",
  ({ data: server, ports: [port] }: MessageEvent<string>) => {
    // The server is fixed by the first message, which precedes any opened mail.
    (port as MessagePort).onmessage = ({ data, ports: [responsePort] }) =>
      Object.hasOwn(PATHS, data.route) && handleRequest(server, data, responsePort as MessagePort);
    postMessage("ready");
  },
  { once: true },
);
