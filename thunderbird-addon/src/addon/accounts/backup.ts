/** Backups are standard secret key files, so the `twinseal` command can also use them. */

import { KeyError, PassphraseError } from "../../lib/format/errors";
import { encryptKeyring, type Keyring, readKeyFile } from "../../lib/keys/key-file";
import { isObject } from "../../lib/keys/statement";
import { sanitiseFileName } from "../../lib/render/view";
import { requireLocalDrafts } from "../compose/drafts";
import { downloadFile } from "../platform/download";
import { LocalizedError } from "../platform/i18n";
import { type Account, loadAccount, updateAccount } from "./accounts";
import { listIdentities } from "./identities";
import { getDirectory, parsePin, requireDirectory, saveServerPin } from "./server";
import { formatBackupEntry, getStoredCodes } from "./stored-codes";

export const MIN_PASSPHRASE_LENGTH = 12;

const listBackupEntries = (keyring: Keyring) => [
  ...keyring.keys.map((key) => key.public.fingerprint),
  ...Object.entries(getStoredCodes(keyring)).map((entry) => formatBackupEntry(...entry)),
];

export async function saveBackup(account: Account, passphrase: string): Promise<void> {
  // Reload the keyring: an access code may have been added since the page was rendered.
  const { keyring } = (await loadAccount(account.keyring.keys[0].public.name)) ?? account;
  const { pin, cachedDocument } = await requireDirectory();
  const previousDirectory = keyring.otherMembers.directory;
  const ca =
    isObject(previousDirectory) && previousDirectory.url === pin.url ? previousDirectory.ca : null;
  const otherMembers = {
    ...keyring.otherMembers,
    directory: { ...pin, ca, document: cachedDocument?.raw ?? null },
  };
  const encrypted = await encryptKeyring({ ...keyring, otherMembers }, passphrase);
  const { name } = keyring.keys[0].public;
  if (
    await downloadFile(new Blob([encrypted, "\n"]), `${sanitiseFileName(name, "twinseal")}.key`)
  ) {
    await updateAccount(name, { backedUp: listBackupEntries(keyring) });
  }
}

/** Merges the keys in `file` into the stored keyring, replacing none. Returns their address. */
export async function restoreBackup(file: Blob, passphrase: string): Promise<string> {
  const keyring = await readKeyFile(file, passphrase).catch((error) => {
    if (error instanceof PassphraseError) throw new LocalizedError("wrongPassphrase");
    throw error instanceof KeyError ? new LocalizedError("notABackup", error.message) : error;
  });
  const { name } = keyring.keys[0].public;
  if (keyring.keys.some((key) => key.public.kind !== "person"))
    throw new LocalizedError("notPersonal");
  // An address with no identity has no drafts folder, but its old mail must still open.
  if ((await listIdentities(name)).length) await requireLocalDrafts(name);
  await updateAccount(name, { added: keyring, backedUp: listBackupEntries(keyring) });
  const directoryMember = keyring.otherMembers.directory;
  const pin =
    isObject(directoryMember) && parsePin(directoryMember.url, directoryMember.fingerprint);
  if (pin && !(await getDirectory())) await saveServerPin(pin);
  return name;
}
