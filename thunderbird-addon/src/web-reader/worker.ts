/** Opens, parses and seals messages in a worker, so that the page stays responsive. */

import { isAuthorCertified, isCertified, parseDocument } from "../lib/directory/document";
import { AccessCode } from "../lib/format/access-code";
import { getDomain } from "../lib/format/address";
import { getErrorMessage, OpenError } from "../lib/format/errors";
import { getFieldValues, readHeaders } from "../lib/format/fields";
import { NoMatchingStanzaError, openMessage } from "../lib/format/open";
import { NotSealedError } from "../lib/format/outer";
import { expandPieces, type Piece } from "../lib/format/pieces";
import { getVerdict, type TrustStatus } from "../lib/format/verdict";
import type { PublicKey } from "../lib/keys/public-key";
import { generateAnonymousKey } from "../lib/keys/secret-key";
import type { Json } from "../lib/keys/statement";
import { parseMessageIds } from "../lib/mime/header-text";
import { findOuterDifferences } from "../lib/mime/outer-fields";
import { parseMail } from "../lib/mime/parse";
import { receiveBlocks, StreamError } from "./block-channel";
import { findForwardedContainers } from "./forwarded";
import { moveLongTextToAttachment } from "./long-text";
import type { ErrorCode, ReaderMessage, WorkerEvent, WorkerResult, WorkerTask } from "./protocol";
import { exportReply, sealReply } from "./reply/sealing";
import { installStatelessDecoder } from "./text-decoder";

interface TaskCallbacks {
  readonly onProgress: (fraction: number) => void;
  readonly requestSigners: () => Promise<Json | undefined>;
}

type OpenTask = WorkerTask & { kind: "open" } & TaskCallbacks;

let lastOpenedPieces: readonly Piece[] = [];

/** `signers` lists the server's own compromised keys, so no request for `signer` is needed. */
async function getTrustStatus(signer: PublicKey, signers: Json | undefined): Promise<TrustStatus> {
  if (!signers) return "unknown";
  const compromisedPrefixes = signers.compromised as string[];
  if (compromisedPrefixes.some((prefix) => signer.fingerprint.startsWith(prefix)))
    return "compromised";
  const document = await parseDocument(signers.document as Json);
  const isOwnDomain = document.own.includes(getDomain(signer.name));
  return isOwnDomain && (await isCertified(document, signer)) ? "trusted" : "unknown";
}

function findRetirement(signer: PublicKey, signers: Json | undefined): number | undefined {
  const retired = Object.entries((signers?.retired ?? {}) as Record<string, number>);
  return retired.find(([prefix]) => signer.fingerprint.startsWith(prefix))?.[1];
}

async function readMessage(
  { input, code, signers: initialSigners, onProgress, requestSigners }: OpenTask,
  wasForwarded = false,
): Promise<ReaderMessage> {
  const source = input instanceof Blob ? input : receiveBlocks(input);
  const opened = await openMessage(source, [AccessCode.parse(code)], {
    onProgress,
  }).finally(() => source instanceof Blob || source.return(undefined)); // stops the download
  // A download can outlast an outage, or a revocation.
  const signers = (input instanceof Blob ? undefined : await requestSigners()) ?? initialSigners;
  const { signer, pieces } = opened;
  const mail = await parseMail(pieces);
  const outer = input instanceof Blob ? await readHeaders(input) : undefined;
  const shortened = moveLongTextToAttachment(mail);
  const document = signers && (await parseDocument(signers.document as Json));
  lastOpenedPieces = pieces;
  return {
    mail: shortened ?? mail,
    verdict: getVerdict(
      opened,
      await getTrustStatus(signer, signers),
      findRetirement(signer, signers),
      document && (await isAuthorCertified(document, opened)),
    ),
    signer: { name: signer.name, fingerprint: signer.fingerprint },
    wasSignerChecked: Boolean(signers),
    wasForwarded,
    outerDiffers: Object.keys(outer ? findOuterDifferences(outer, mail) : {}).length > 0,
    tooLong: Boolean(shortened),
    outerMessageId: outer && parseMessageIds(getFieldValues(outer, "message-id")[0])[0],
    takesReplies: document?.takesReplies ?? true,
  };
}

function getErrorCode(error: unknown): ErrorCode {
  if (error instanceof NotSealedError) return "wrongFile";
  if (error instanceof NoMatchingStanzaError) return error.takesCode ? "wrongCode" : "needsKey";
  return error instanceof OpenError ? "damaged" : "unreadable";
}

async function openFile(task: OpenTask): Promise<WorkerResult> {
  try {
    return { kind: "message", message: await readMessage(task) };
  } catch (error) {
    if (!(error instanceof NotSealedError && task.input instanceof Blob)) throw error;
    const { containers, hasNotice, hasLink } = await findForwardedContainers(task.input);
    if (containers.length === 1) {
      const input = new Blob(containers);
      return { kind: "message", message: await readMessage({ ...task, input }, true) };
    }
    if (!containers.length && hasLink)
      return { kind: "error", code: "linkNotice", detail: error.message };
    if (!containers.length && !hasNotice) throw error;
    const code = containers.length ? "manyMessages" : "noticeOnly";
    return { kind: "error", code, detail: error.message };
  }
}

async function runTask(task: WorkerTask, callbacks: TaskCallbacks): Promise<WorkerResult> {
  try {
    switch (task.kind) {
      case "open":
        return await openFile({ ...task, ...callbacks });
      case "export":
        return { kind: "blob", data: await expandPieces(lastOpenedPieces) };
      case "generateKey":
        return { kind: "key", key: await generateAnonymousKey() };
      case "sealReply":
        return { kind: "blob", data: await sealReply(task.content, task.key, task.grant) };
      case "exportReply":
        return { kind: "blob", data: await exportReply(task.content, task.grant) };
    }
  } catch (error) {
    if (error instanceof StreamError) return { kind: "streamError", detail: error.message };
    return { kind: "error", code: getErrorCode(error), detail: getErrorMessage(error) };
  }
}

installStatelessDecoder();
addEventListener("message", async ({ data, ports: [port] }: MessageEvent<WorkerTask>) => {
  const postEvent = (event: WorkerEvent) => port?.postMessage(event);
  const callbacks: TaskCallbacks = {
    onProgress: (fraction) => postEvent({ kind: "progress", fraction }),
    requestSigners: () =>
      new Promise((resolve) => {
        (port as MessagePort).onmessage = ({ data: signers }) => resolve(signers);
        postEvent({ kind: "signersRequest" });
      }),
  };
  postEvent(await runTask(data, callbacks));
});
