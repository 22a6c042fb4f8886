import { canonicalizeAddress } from "../../lib/format/address";

/** The distinct canonical addresses of Thunderbird's identities. */
export async function listOwnAddresses(): Promise<string[]> {
  const identities = await messenger.identities.list();
  return [...new Set(identities.flatMap(({ email }) => canonicalizeAddress(email) ?? []))];
}

export async function listIdentities(address: string): Promise<{ id: string }[]> {
  const identities = await messenger.identities.list();
  return identities.filter(({ email }) => canonicalizeAddress(email) === address);
}
