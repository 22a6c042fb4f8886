/** Selects the key server: the one in the managed policy, else the one that the user confirmed. */

import { Directory, type Pin } from "../../lib/directory/client";
import { parseDocument } from "../../lib/directory/document";
import { Owner } from "../../lib/directory/owner";
import { Revocations } from "../../lib/directory/revocations";
import { normalizeServerUrl } from "../../lib/directory/transport";
import type { SecretKey } from "../../lib/keys/secret-key";
import { LocalizedError } from "../platform/i18n";
import { addStorageListener, loadItem, saveItem } from "../platform/store";

export const revocations = new Revocations({ load: loadItem, save: saveItem });

let cachedDirectory: Promise<Directory | undefined> | undefined;

/** Thunderbird rejects `storage.managed.get` if the add-on has no policy. */
export const getManagedPolicy = (): Promise<Record<string, unknown>> =>
  messenger.storage.managed.get().catch(() => ({}));

export function parsePin(url: unknown, fingerprint: unknown): Pin | undefined {
  const address = normalizeServerUrl(String(url));
  const digits = String(fingerprint).replace(/[\s:]/g, "").toLowerCase();
  return address && /^[0-9a-f]{64}$/.test(digits)
    ? { url: address, fingerprint: digits }
    : undefined;
}

export async function getManagedPin(): Promise<Pin | undefined> {
  const { keyServer, directoryFingerprint } = await getManagedPolicy();
  if (keyServer === undefined && directoryFingerprint === undefined) return undefined;
  const pin = typeof keyServer === "string" && parsePin(keyServer, directoryFingerprint);
  if (!pin) throw new LocalizedError("policyWrong");
  return pin;
}

async function createDirectory(): Promise<Directory | undefined> {
  const pin = (await getManagedPin()) ?? (await loadItem("server"));
  if (!pin) return undefined;
  const cachedDocument = await loadItem("document");
  return new Directory(
    pin,
    cachedDocument && (await parseDocument(cachedDocument)),
    (document) => saveItem("document", "", document),
    revocations,
  );
}

/** Resolves to undefined if no key server is configured. */
export function getDirectory(): Promise<Directory | undefined> {
  cachedDirectory ??= createDirectory();
  return cachedDirectory;
}

export async function requireDirectory(): Promise<Directory> {
  const directory = await getDirectory();
  if (!directory) throw new LocalizedError("noServer");
  return directory;
}

export const createOwner = async (key: SecretKey): Promise<Owner> =>
  new Owner(await requireDirectory(), key);

export async function saveServerPin(pin: Pin): Promise<void> {
  await saveItem("server", "", pin);
  cachedDirectory = undefined;
}

// Cached lookups of the user's keys are stale after any page changes them.
addStorageListener(["server", "account"], () => {
  cachedDirectory = undefined;
});
