/** Displays a sealed message in its tab, and guards against rendering into another message. */

import { OpenError } from "../../lib/format/errors";
import { NoMatchingStanzaError } from "../../lib/format/open";
import { NotSealedError, SEALED_SUBJECT } from "../../lib/format/outer";
import { suppressUnhandledRejection } from "../../lib/format/streams";
import { requestBridge } from "../platform/bridge";
import { t } from "../platform/i18n";
import { runWithKeepalive, startKeepalive } from "../platform/keepalive";
import { type Status, showStatus, throttleProgress } from "../platform/status";
import { getNativeDisplay, getNativelyDisplayedId, shareSummary } from "../reading/native";
import { buildUnsealedStatus } from "../reading/unsealed-status";
import { getOpenedMessage } from "./opened-messages";
import { buildPaneView } from "./pane-view";
import type { PaneMessage, PaneUpdate } from "./protocol";
import { buildFailureStatus, buildVerificationStatus } from "./verification-status";

const BUSY_LABEL_DELAY_MS = 300;
const MAX_PREFETCH_BYTES = 2_000_000;

interface DisplayRequest {
  readonly messageId: number | undefined;
  readonly isLoading?: true;
  /** The verdict that was shown during the load. */
  earlyStatus?: Status;
}

/** For each tab, the only request that may still update it. */
const activeRequests = new Map<number, DisplayRequest>();

/** For each tab that shows a verdict, the function that stops its keepalive. */
const keepalives = new Map<number, () => void>();

function stopKeepalive(tabId: number): void {
  keepalives.get(tabId)?.();
  keepalives.delete(tabId);
}

function setStatus(tabId: number, status: Status): Promise<void> {
  stopKeepalive(tabId);
  // While a suspended page restarts, its last verdict would stay beside the next message.
  if (status.mood !== "idle") keepalives.set(tabId, startKeepalive());
  return showStatus(messenger.messageDisplayAction, tabId, status);
}

const buildIdleStatus = (label: string, ...paragraphs: string[]): Status => ({
  mood: "idle",
  label,
  paragraphs,
});

const getSingleMessageId = ({ messages }: messenger.MessageList) =>
  messages.length === 1 ? messages[0]?.id : undefined;

const hasSealedSubject = (message?: messenger.MessageHeader): message is messenger.MessageHeader =>
  message?.subject.includes(SEALED_SUBJECT) ?? false;

function notifyIfSlow<T>(promise: Promise<T>, onSlow: () => unknown): Promise<T> {
  const timer = setTimeout(onSlow, BUSY_LABEL_DELAY_MS);
  return promise.finally(() => clearTimeout(timer));
}

/** Runs in the message pane, whose document includes the attachment names. */
function markDocument() {
  globalThis.twinsealToken ??= String(crypto.getRandomValues(new BigUint64Array(1)));
  const text = document.documentElement.textContent;
  const mayBeSealed = globalThis.twinsealListening || text.includes("message.twinseal");
  return { token: globalThis.twinsealToken, mayBeSealed };
}

/** Clears the previous verdict, which would otherwise remain while a large message loads. */
export async function handleSelectionChange(tabId: number): Promise<void> {
  // The event's list may be stale, and so may this one if a message loads during the call.
  const request = activeRequests.get(tabId);
  const selected = await messenger.mailTabs.getSelectedMessages(tabId);
  const [messageId, [first]] = [getSingleMessageId(selected), selected.messages];
  if (activeRequests.get(tabId) !== request) return;
  if (messageId !== undefined && request?.messageId === messageId) return;
  activeRequests.set(tabId, { messageId, isLoading: true });
  // Prefetch: open a small message while Thunderbird is still loading its notice.
  if (messageId !== undefined && hasSealedSubject(first) && first.size < MAX_PREFETCH_BYTES) {
    getOpenedMessage(messageId);
  }
  await setStatus(tabId, buildIdleStatus(t("name")));
}

export function clearDisplayState(tabId: number): void {
  activeRequests.delete(tabId);
  stopKeepalive(tabId);
}

/** Shows the verdict together with the body. `handleMessageDisplay` confirms it after the load. */
export function showVerdictWhileLoading(messageId: number, status: Status): void {
  for (const [tabId, request] of activeRequests) {
    if (!request.isLoading || request.messageId !== messageId) continue;
    request.earlyStatus = status;
    setStatus(tabId, status).catch(console.warn);
  }
}

/** The bridge has rendered the message whose summary id is `id`. Only the verdict remains. */
function showNativeVerdict(
  tabId: number,
  messageId: number,
  id: string,
  updateStatus: (status: Status) => Promise<unknown>,
): Promise<unknown> {
  const showVerdict = async () => {
    const { verification, notes } = await getNativeDisplay(id, messageId);
    const { status, warnings } = await notifyIfSlow(verification, () =>
      updateStatus(buildIdleStatus(t("checking"))),
    );
    await Promise.all([
      updateStatus(status),
      warnings.length + notes.length &&
        requestBridge("showWarnings", { tabId, id, warnings, notes }),
    ]);
  };
  return runWithKeepalive(() =>
    showVerdict().catch((error) => updateStatus(buildFailureStatus(error))),
  );
}

export async function handleMessageDisplay(
  tabId: number,
  displayed: messenger.MessageList,
): Promise<void> {
  const messageId = getSingleMessageId(displayed);
  const request = { messageId };
  const previous = activeRequests.get(tabId);
  const isStale = previous?.messageId !== messageId;
  activeRequests.set(tabId, request);
  const [message] = displayed.messages;
  if (messageId === undefined || !message) {
    // Not awaited: Thunderbird waits for a frame, which a hidden message pane does not draw.
    return void setStatus(tabId, buildIdleStatus(t("name"))).catch(console.warn);
  }
  const isCurrent = () => activeRequests.get(tabId) === request;
  let shownStatus = previous?.earlyStatus;
  const updateStatus = async (status: Status) => {
    if (!isCurrent() || status === shownStatus) return;
    shownStatus = status;
    await setStatus(tabId, status);
  };
  const showNotSealed = async () => updateStatus(await buildUnsealedStatus(message, tabId));
  const isDisplayed = async () =>
    getSingleMessageId(await messenger.messageDisplay.getDisplayedMessages(tabId)) === messageId &&
    isCurrent();
  const target = { tabId };
  // A POP3 account can download only the start. Thunderbird's own link then fetches the rest.
  if (message.headersOnly) {
    return void (await updateStatus(buildIdleStatus(t("notDownloaded"), t("notDownloadedWhy"))));
  }

  const [nativeId] = await Promise.all([
    getNativelyDisplayedId(tabId),
    isStale && updateStatus(buildIdleStatus(t("name"))),
  ]);
  if (nativeId !== undefined) {
    if (await isDisplayed()) await showNativeVerdict(tabId, messageId, nativeId, updateStatus);
    return;
  }

  let updatePane = async (_: PaneUpdate) => {};
  const onProgress = throttleProgress((percent) => updatePane({ kind: "working", percent }));
  const startOpening = () => suppressUnhandledRejection(getOpenedMessage(messageId, onProgress));
  const prefetch = hasSealedSubject(message) ? startOpening() : undefined;
  const [[mark]] = await Promise.all([
    messenger.scripting.executeScript({ target, func: markDocument }),
    prefetch && messenger.scripting.executeScript({ target, files: ["pane.js"] }),
  ]);
  // Check that the token belongs to `messageId`, and that it is still the displayed message.
  if (!(await isDisplayed()) || !mark?.result) return;
  const { token, mayBeSealed } = mark.result;
  if (!prefetch && !mayBeSealed) return void (await showNotSealed());
  if (!prefetch) await messenger.scripting.executeScript({ target, files: ["pane.js"] });
  updatePane = async (change) => {
    const paneMessage: PaneMessage = { token, update: change };
    if (isCurrent()) await messenger.tabs.sendMessage(tabId, paneMessage).catch(console.warn);
  };

  await runWithKeepalive(async () => {
    try {
      const openedMessage = await notifyIfSlow(prefetch ?? startOpening(), () =>
        updateStatus(buildIdleStatus(t("opening"))),
      );
      const verification = suppressUnhandledRejection(
        buildVerificationStatus(openedMessage, messageId),
      );
      await updatePane({
        kind: "message",
        messageId,
        view: await buildPaneView(openedMessage.mail),
      });
      const { status: verdict, warnings } = await notifyIfSlow(verification, () =>
        updateStatus(buildIdleStatus(t("checking"))),
      );
      await Promise.all([updateStatus(verdict), updatePane({ kind: "warnings", warnings })]);
      await shareSummary(messageId, openedMessage).catch(console.warn);
    } catch (error) {
      if (error instanceof NotSealedError) return void (await showNotSealed());
      // Keep the notice visible: it links to the reader where the code is entered.
      if (error instanceof NoMatchingStanzaError && error.takesCode) {
        await updatePane({ kind: "notice" });
        return void (await updateStatus(buildIdleStatus(t("needsCode"), t("needsCodeWhy"))));
      }
      const failure = buildFailureStatus(error);
      await updateStatus(failure);
      // After any other error the message may not be sealed, so the pane is left unchanged.
      if (!(error instanceof OpenError)) return;
      await updatePane({ kind: "failed", title: t("failedTitle"), paragraphs: failure.paragraphs });
    }
  });
}

/** Refreshes messages that were displayed before startup, or before their key was stored. */
export async function redisplayAll(): Promise<void> {
  const tabs = await messenger.tabs.query({});
  const messageTabs = tabs.filter(({ type }) => type === "mail" || type === "messageDisplay");
  await Promise.allSettled(
    messageTabs.map(async ({ id }) =>
      handleMessageDisplay(id, await messenger.messageDisplay.getDisplayedMessages(id)),
    ),
  );
}
