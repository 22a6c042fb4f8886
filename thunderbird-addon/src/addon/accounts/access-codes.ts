/** Registers, loads and cancels access codes. The key server stores only their hashes. */

import { CANCELLATIONS_PATH } from "../../lib/directory/codes";
import { AccessCode } from "../../lib/format/access-code";
import type { SecretKey } from "../../lib/keys/secret-key";
import { getUnixTime } from "../../lib/keys/statement";
import { LocalizedError } from "../platform/i18n";
import { sleep } from "../platform/keepalive";
import { loadAccount, updateAccount } from "./accounts";
import { createOwner, getManagedPolicy, requireDirectory } from "./server";
import { getStoredCodes, type StoredCode, type StoredCodes } from "./stored-codes";
import { syncAccount } from "./sync";

const SYNC_TIMEOUT_MS = 3000;

const loadStoredCodes = async (sender: string) =>
  getStoredCodes((await loadAccount(sender))?.keyring);

export async function canUseCodes(): Promise<boolean> {
  const { reader } = await (await requireDirectory()).getDocument();
  return reader !== undefined && (await getManagedPolicy()).accessCodes !== false;
}

/** Bypasses the cache, so that a notice never links to a reader that was removed. */
export async function fetchReaderUrl(): Promise<string> {
  const { reader } = await (await requireDirectory()).refreshDocument();
  if (!reader) throw new LocalizedError("noReader");
  return reader;
}

/** The codes for `addresses`, including those made on the sender's other computers. */
export async function getAccessCodes(sender: SecretKey, addresses: readonly string[]) {
  const { name, fingerprint } = sender.public;
  // A failure must not block unsealed mail. `registerCodes` detects a code that is missed here.
  await Promise.race([syncAccount(name).catch(console.warn), sleep(SYNC_TIMEOUT_MS)]);
  if ((await loadAccount(name))?.keyring.keys[0].public.fingerprint !== fingerprint) {
    throw new LocalizedError("keyJustReceived");
  }
  return checkStoredCodes(sender, addresses);
}

/** The stored codes for `addresses`. Queries the server for cancellations made elsewhere. */
export async function checkStoredCodes(sender: SecretKey, addresses: readonly string[]) {
  const storedCodes = await loadStoredCodes(sender.public.name);
  const matchingEntries = Object.entries(storedCodes).filter(([address]) =>
    addresses.includes(address),
  );
  const activeEntries = matchingEntries.filter(([, { cancelled }]) => !cancelled);
  const codes = activeEntries.map(([, { code }]) => AccessCode.parse(code));
  const cancelledFlags = await (await createOwner(sender)).areCancelled(codes);
  const cancelledEntries = new Map(activeEntries.filter((_, index) => cancelledFlags[index]));
  if (cancelledEntries.size) await markCodesCancelled(sender.public.name, [...cancelledEntries]);
  return new Map(
    matchingEntries.map(([address, { code, cancelled }]) => [
      address,
      cancelled || cancelledEntries.has(address) ? ("cancelled" as const) : AccessCode.parse(code),
    ]),
  );
}

/**
 * Registers `newCodes` with the key server before storing them, so that each is cancellable.
 * Throws, storing none, if another computer has made a code for one of their addresses.
 */
export async function registerCodes(sender: SecretKey, newCodes: ReadonlyMap<string, AccessCode>) {
  const { name } = sender.public;
  await (await createOwner(sender)).areCancelled([...newCodes.values()]);
  const buildCodes = (storedCodes: StoredCodes): StoredCodes => {
    const entries = [...newCodes].map(([address, { text }]) => {
      const stored = storedCodes[address];
      if (stored && !stored.cancelled && stored.code !== text) {
        throw new LocalizedError("codeMadeElsewhere", address, stored.code);
      }
      // `created` must exceed the stored value, even if another computer's clock was ahead.
      return [
        address,
        { code: text, created: Math.max(getUnixTime(), (stored?.created ?? 0) + 1) },
      ];
    });
    return Object.fromEntries(entries);
  };
  if ((await syncAccount(name, buildCodes)) !== "synced") {
    await updateAccount(name, { codes: buildCodes(await loadStoredCodes(name)) });
  }
}

/** Lets codes that were last used before the key server took replies answer their old mail. */
export async function registerCodeHolders(sender: SecretKey): Promise<void> {
  const addresses = Object.keys(await loadStoredCodes(sender.public.name));
  if (!addresses.length || !(await (await requireDirectory()).getDocument()).takesReplies) return;
  const liveCodes = [...(await checkStoredCodes(sender, addresses))].flatMap(([address, code]) =>
    code === "cancelled" ? [] : [[address, code] as const],
  );
  await (await createOwner(sender)).grantReplies(liveCodes, []);
}

export async function resetCode(sender: string, address: string, stored: StoredCode) {
  // Cancel locally first, so that the code is not reused if the request fails.
  await markCodesCancelled(sender, [[address, stored]]);
  const token = await AccessCode.parse(stored.code).deriveToken();
  await (await requireDirectory()).postSignedRequest(CANCELLATIONS_PATH, { token });
}

function markCodesCancelled(sender: string, entries: readonly [string, StoredCode][]) {
  const cancelledEntries = entries.map(([address, stored]) => [
    address,
    { ...stored, cancelled: true },
  ]);
  return updateAccount(sender, { codes: Object.fromEntries(cancelledEntries) });
}
