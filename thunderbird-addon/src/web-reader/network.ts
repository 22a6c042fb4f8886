/** The page may not connect. Only the workers that start before `blockConnections` may. */

import { createElement } from "../lib/render/element";

export const SERVER = new URL(".", location.href).href.slice(0, -1);

const startingWorkers: Promise<unknown>[] = [];

export const createWorker = (source: string): Worker =>
  new Worker(URL.createObjectURL(new Blob([source], { type: "text/javascript" })));

/** The worker gets `url` and a port in its first message, and posts a message once it is ready. */
export function startNetworkWorker(source: string, url: string): Promise<MessagePort> {
  const [worker, { port1, port2 }] = [createWorker(source), new MessageChannel()];
  const ready = new Promise((resolve, reject) => {
    [worker.onmessage, worker.onerror] = [resolve, reject];
    worker.postMessage(url, [port2]);
  });
  startingWorkers.push(ready);
  return ready.then(() => port1);
}

/** Applies to the page and to later workers. A worker keeps the policy that it started with. */
export async function blockConnections(): Promise<void> {
  await Promise.allSettled(startingWorkers);
  const content = "connect-src 'none'";
  document.head.append(createElement("meta", { httpEquiv: "Content-Security-Policy", content }));
}
