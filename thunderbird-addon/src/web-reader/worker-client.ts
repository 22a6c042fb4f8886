/** The page's client for the worker that opens and seals messages. */

import type { AccessCode } from "../lib/format/access-code";
import type { SecretKey } from "../lib/keys/secret-key";
import { ApiClient } from "./api-client";
import type { MessageInput } from "./message-source";
import { blockConnections, createWorker } from "./network";
import type { WorkerEvent, WorkerResult, WorkerTask } from "./protocol";
import type { ReplyContent } from "./reply/draft";
import type { ReplyGrant } from "./reply/sealing";

/** The worker's bundle, inlined by build.mjs so that the reader is a single file. */
declare const WORKER_SOURCE: string;

function requireBlob(result: WorkerResult): Blob {
  if (result.kind === "blob") return result.data;
  throw new Error("detail" in result ? result.detail : result.kind);
}

export class WorkerClient {
  readonly api = new ApiClient();
  readonly #connectionsBlocked = blockConnections();
  #worker = this.#startWorker();

  /** Fetches the signers for each message, so that a revocation or an outage is not remembered. */
  async openMessage(input: MessageInput, code: AccessCode, onProgress: (fraction: number) => void) {
    const signers = await this.#fetchSigners();
    return this.#runTask({ kind: "open", input, code: code.text, signers }, onProgress);
  }

  /** Exports the most recently opened message as an .eml file. */
  exportMessage(): Promise<WorkerResult> {
    return this.#runTask({ kind: "export" });
  }

  async generateReplyKey(): Promise<SecretKey> {
    const result = await this.#runTask({ kind: "generateKey" });
    if (result.kind === "key") return result.key;
    throw new Error("the reply's key could not be generated");
  }

  async sealReply(content: ReplyContent, key: SecretKey, grant: ReplyGrant): Promise<Blob> {
    return requireBlob(await this.#runTask({ kind: "sealReply", content, key, grant }));
  }

  async exportReply(content: ReplyContent, grant?: ReplyGrant): Promise<Blob> {
    return requireBlob(await this.#runTask({ kind: "exportReply", content, grant }));
  }

  /** Discards the opened message, which the worker holds for export. */
  restartWorker(): void {
    this.#worker.then((worker) => worker.terminate());
    this.#worker = this.#startWorker();
  }

  #fetchSigners() {
    return this.api.sendRequest({ route: "signers" }).catch(() => undefined);
  }

  async #startWorker(): Promise<Worker> {
    await this.#connectionsBlocked;
    return createWorker(WORKER_SOURCE);
  }

  /** Each task has its own channel, so that tasks may overlap. */
  async #runTask(task: WorkerTask, onProgress?: (fraction: number) => void): Promise<WorkerResult> {
    const [worker, { port1, port2 }] = [await this.#worker, new MessageChannel()];
    return new Promise<WorkerResult>((resolve) => {
      port1.onmessage = async ({ data }: MessageEvent<WorkerEvent>) => {
        if (data.kind === "progress") onProgress?.(data.fraction);
        else if (data.kind === "signersRequest") port1.postMessage(await this.#fetchSigners());
        else resolve(data);
      };
      worker.onerror = ({ message }) =>
        resolve({ kind: "error", code: "unreadable", detail: message });
      const isStream = task.kind === "open" && task.input instanceof MessagePort;
      worker.postMessage(task, isStream ? [port2, task.input] : [port2]);
    }).finally(() => port1.close());
  }
}
