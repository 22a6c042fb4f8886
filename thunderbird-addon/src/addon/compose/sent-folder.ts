/**
 * The policy makes a local folder the Sent folder, so that the calendar's unsealed copies never
 * reach the server. Without the bridge, each compose window's copy is directed back to the server.
 */

import { getManagedPolicy } from "../accounts/server";
import { isBridgeActive } from "../platform/bridge";
import { sleep } from "../platform/keepalive";
import { getLocalFolder, listLocalAccountIds } from "../platform/local-folders";

const { compose, folders, identities } = messenger;
const FOLDER_NAME = "Sent";
// `folders.create` never settles if the server refuses or is unreachable.
const CREATE_TIMEOUT_MS = 10_000;

// After a failed send the window keeps its folder, although the user may change the identity.
const selectedFolderIds = new Set<string>();

/** Undefined if the server has no Sent folder, and none can be created now. */
async function getSentFolder(identityId: string): Promise<messenger.Folder | undefined> {
  const accountId = (await identities.list()).find(({ id }) => id === identityId)?.accountId;
  if (!accountId || (await listLocalAccountIds()).includes(accountId)) {
    const [flagged] = accountId ? await folders.query({ accountId, specialUse: ["sent"] }) : [];
    return flagged ?? getLocalFolder(FOLDER_NAME);
  }
  const findFolder = async () =>
    (await folders.query({ accountId, specialUse: ["sent"] }))[0] ??
    (await folders.query({ accountId, name: FOLDER_NAME }))[0];
  const existing = await findFolder();
  const [root] = await folders.query({ accountId, isRoot: true });
  if (existing || !root || !navigator.onLine) return existing;
  // `create` rejects if a new account's first folder listing has added the folder since the query.
  const creation = folders.create(root.id, FOLDER_NAME).catch(console.warn);
  await Promise.race([creation, sleep(CREATE_TIMEOUT_MS)]);
  return findFolder();
}

/** On any failure the copy stays in the policy's local folder. */
export async function selectSentFolder(tabId: number, details: messenger.ComposeDetails) {
  const { identityId, overrideDefaultFccFolderId: override } = details;
  if (typeof override === "string" && !selectedFolderIds.has(override)) return; // another add-on's
  if ((await getManagedPolicy()).serverSentCopies !== true || (await isBridgeActive())) return;
  const folder = await getSentFolder(identityId).catch(console.warn);
  if (folder) selectedFolderIds.add(folder.id);
  await compose.setComposeDetails(tabId, { overrideDefaultFccFolderId: folder?.id ?? null });
}
