import { expect, test, vi } from "vitest";
import { readVectorFile } from "./support/vectors";

// Storage as version 1 writes it. Every later release must be able to read this.
const stored: Record<string, unknown> = {
  version: 1,
  "account:bob@a.test": {
    keyring: JSON.parse(readVectorFile("keys/bob-hybrid.key").toString()),
    backedUp: [],
  },
};
const local = { get: async () => stored, set: vi.fn(), onChanged: { addListener() {} } };
vi.stubGlobal("messenger", {
  storage: { local },
  i18n: { getMessage: (messageKey: string) => messageKey },
});
const { loadAccount: accountOf } = await import("../src/addon/accounts/accounts");
const { saveItem: save } = await import("../src/addon/platform/store");

test("keys stored by version 1 open", async () => {
  expect((await accountOf("bob@a.test"))?.keyring.keys[0].public.scheme).toBe("hybrid");
});

test("storage of a later version is neither read nor overwritten", async () => {
  stored.version = 2;
  await expect(accountOf("bob@a.test")).rejects.toThrow("storageTooNew");
  await expect(save("localDrafts", "", true)).rejects.toThrow("storageTooNew");
  expect(local.set).not.toHaveBeenCalled();
});
