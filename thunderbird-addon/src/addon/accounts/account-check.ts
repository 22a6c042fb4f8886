/** Periodic check that each address is set up and that its published key is still the local one. */

import { showDialog } from "../platform/dialog";
import { t } from "../platform/i18n";
import { getSessionValue, setSessionValue } from "../platform/session";
import { loadItem } from "../platform/store";
import { registerCodeHolders } from "./access-codes";
import { loadAccount, needsBackup } from "./accounts";
import { auditAccount } from "./audit";
import { listOwnAddresses } from "./identities";
import { findSigningAddress, needsDraftsCheck } from "./send-as";
import { setSentCopiesReadable } from "./sent-copies";
import { getDirectory } from "./server";
import { syncAccount } from "./sync";

async function warnOnce(address: string): Promise<void> {
  const key = `warned:${address}`;
  if (await getSessionValue(key)) return;
  await setSessionValue(key, true);
  const choice = await showDialog({
    title: t("replacedTitle", address),
    paragraphs: [t("own_replaced")],
    choices: ["close", "openSettings"],
  });
  if (choice === "openSettings") await messenger.runtime.openOptionsPage();
}

/** An admin or the key server can select gateway delivery, but only the user unseals Sent copies. */
async function askAboutSentCopies(address: string): Promise<void> {
  const key = `askedAboutSentCopies:${address}`;
  if (await getSessionValue(key)) return;
  await setSessionValue(key, true);
  const choice = await showDialog({
    title: t("sentCopiesTitle", address),
    paragraphs: [t("sentCopiesWhy")],
    choices: ["keepSentSealed", "unsealSent"],
  });
  await setSentCopiesReadable(address, choice === "unsealSent");
}

/** Returns true if any address has incomplete setup. */
export async function checkAccounts(): Promise<boolean> {
  const [server, addresses] = await Promise.all([getDirectory(), listOwnAddresses()]);
  if (!server) return addresses.length > 0;
  await server.refreshDocument();
  server.clearCache();
  let isSetupIncomplete = false;
  for (const address of addresses) {
    if ((await findSigningAddress(server, address)) !== address) {
      isSetupIncomplete ||= await needsDraftsCheck(address);
      continue;
    }
    const audit = await auditAccount(server, address);
    const { state } = audit;
    if (state === "ready") await syncAccount(address).catch(console.warn);
    if (audit.state === "ready") await registerCodeHolders(audit.key).catch(console.warn);
    const account = await loadAccount(address);
    if (state === "replaced") warnOnce(address).catch(console.error);
    else if (state === "ready") {
      if (audit.delivery === "gateway" && !account?.sentCopies) {
        askAboutSentCopies(address).catch(console.error);
      }
      isSetupIncomplete ||=
        !account || needsBackup(account) || !(await loadItem("localDrafts", address));
    } else isSetupIncomplete ||= state !== "notServed";
  }
  return isSetupIncomplete;
}
