/** The status of a message that is stored unsealed. The user's gateway may have opened it. */

import { MAX_NATIVE_BYTES } from "../../bridge/reading/protocol";
import type { Directory } from "../../lib/directory/client";
import { canonicalizeAddress, getDomain } from "../../lib/format/address";
import { MIB } from "../../lib/format/bytes";
import { getFieldValues, type Headers } from "../../lib/format/fields";
import { getDirectory } from "../accounts/server";
import { requestBridge } from "../platform/bridge";
import { t } from "../platform/i18n";
import { sleep } from "../platform/keepalive";
import type { Status } from "../platform/status";
import {
  getGatewayCodeSender,
  getGatewayVerifiedAuthor,
  getGatewayVerifiedDelegate,
} from "./gateway-result";

// Thunderbird parses the whole message to return its header, and may never answer.
const CHEAP_PARSE_BYTES = MIB;
const HEADERS_TIMEOUT_MS = 10_000;
const FIELD_NAMES = ["authentication-results", "from", "x-twinseal-sent-copy"];

async function fetchHeaders(messageId: number): Promise<Headers> {
  const fields = await Promise.race([
    messenger.messages.getHeaders(messageId, { decodeHeaders: false }),
    sleep(HEADERS_TIMEOUT_MS),
  ]);
  const text = FIELD_NAMES.flatMap((name) =>
    (fields?.[name] ?? []).map((value) => `${name}: ${value}\r\n`),
  ).join("");
  return { text, length: text.length };
}

/** The address of the account, if it is at the site. Any other account's mail bypasses the gateway. */
async function getSiteAddress(accountId: string, ownDomains: readonly string[]) {
  const identities = await messenger.identities.list();
  // The first identity is the account's own. Others can be addresses that it only sends as.
  const email = identities.find((identity) => identity.accountId === accountId)?.email;
  const address = email && canonicalizeAddress(email);
  return address && ownDomains.includes(getDomain(address)) ? address : undefined;
}

/** Only then is there known to be a gateway that removes forged results. Undefined if unknown. */
async function isOpenedAtGateway(directory: Directory, address: string) {
  const response = (await directory.lookUpAddresses([address])).get(address);
  if (!response || response instanceof Error) return undefined;
  return response.status === "key" && response.key.kind === "gateway";
}

async function findGatewayStatus({ id, size, folder }: messenger.MessageHeader) {
  const directory = await getDirectory();
  const ownDomains = directory?.cachedDocument?.own ?? [];
  const address = folder && (await getSiteAddress(folder.accountId, ownDomains));
  if (!directory || !address || size > MAX_NATIVE_BYTES) return undefined;
  if (size > CHEAP_PARSE_BYTES && !(await isOpenedAtGateway(directory, address))) return undefined;
  const headers = await fetchHeaders(id);
  if (
    folder.specialUse?.includes("sent") &&
    getFieldValues(headers, "x-twinseal-sent-copy").length
  ) {
    return { mood: "idle", label: t("sentCopy"), paragraphs: [t("sentCopyWhy")] } as const;
  }
  const author = getGatewayVerifiedAuthor(headers, ownDomains);
  if (!author) return undefined;
  const hasGateway = await isOpenedAtGateway(directory, address);
  if (hasGateway === undefined) {
    return { mood: "idle", label: t("unverified"), paragraphs: [t("gatewayUnchecked")] } as const;
  }
  const codeSender = getGatewayCodeSender(headers);
  if (hasGateway && codeSender) {
    const paragraphs = [t("codeReplyWhy", author, codeSender), t("codeReplyOpened")];
    return { mood: "good", label: t("codeReply", author), paragraphs } as const;
  }
  const delegate = getGatewayVerifiedDelegate(headers);
  const sender = delegate ? t("delegateAs", delegate, author) : author;
  const paragraphs = [t("gatewayOpenedWhy", sender)];
  return hasGateway
    ? ({ mood: "good", label: t("gatewayOpened", sender), paragraphs } as const)
    : undefined;
}

export async function buildUnsealedStatus(
  message: messenger.MessageHeader,
  tabId: number,
): Promise<Status> {
  if (
    !message.folder &&
    (await requestBridge("isDisplayingSealedPart", tabId).catch(() => false))
  ) {
    return { mood: "idle", label: t("sealedPart"), paragraphs: [t("sealedPartWhy")] };
  }
  const status = await findGatewayStatus(message).catch(console.warn);
  return status || { mood: "idle", label: t("notSealed"), paragraphs: [t("notSealedWhy")] };
}
