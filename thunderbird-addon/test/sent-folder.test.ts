import { expect, test, vi } from "vitest";

vi.mock("../src/addon/accounts/server", () => ({
  getManagedPolicy: async () => ({ serverSentCopies: true }),
}));
vi.mock("../src/addon/platform/bridge", () => ({ isBridgeActive: async () => false }));

// The folder appears between the query and `create`, which then rejects, as in Thunderbird.
let subfolders: { id: string; name: string }[] = [];
const setComposeDetails = vi.fn();
vi.stubGlobal("navigator", { onLine: true });
vi.stubGlobal("messenger", {
  accounts: {
    list: async () => [
      { id: "server", type: "imap" },
      { id: "local", type: "local" },
    ],
  },
  identities: { list: async () => [{ id: "id1", accountId: "server" }] },
  compose: { setComposeDetails },
  folders: {
    query: async ({ isRoot }: { isRoot?: boolean }) => (isRoot ? [{ id: "root" }] : subfolders),
    getSubFolders: async () => subfolders,
    async create(_parentId: string, name: string) {
      subfolders = [{ id: `root/${name}`, name }];
      throw new Error(`${name} already exists`);
    },
  },
});
const { selectSentFolder } = await import("../src/addon/compose/sent-folder");
const { getLocalFolder } = await import("../src/addon/platform/local-folders");

test("a Sent folder that the first folder listing adds during a send gets the copy", async () => {
  subfolders = [];
  await selectSentFolder(1, { identityId: "id1" } as messenger.ComposeDetails);
  expect(setComposeDetails).toHaveBeenCalledWith(1, { overrideDefaultFccFolderId: "root/Sent" });
});

test("a local folder that a concurrent call creates is returned", async () => {
  subfolders = [];
  expect((await getLocalFolder("Drafts")).id).toBe("root/Drafts");
});
