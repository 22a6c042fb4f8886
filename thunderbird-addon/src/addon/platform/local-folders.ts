/** Folders that are stored on this computer only. */

const LOCAL_ACCOUNT_TYPES = ["local", "none", "pop3"];

export async function listLocalAccountIds(): Promise<string[]> {
  const accounts = await messenger.accounts.list(false);
  return accounts.filter(({ type }) => LOCAL_ACCOUNT_TYPES.includes(type)).map(({ id }) => id);
}

/** Returns the top-level folder `name` of Local Folders, creating it if necessary. */
export async function getLocalFolder(name: string): Promise<messenger.Folder> {
  const accountId = (await listLocalAccountIds()).at(-1);
  const [root] = accountId ? await messenger.folders.query({ accountId, isRoot: true }) : [];
  if (!root) throw new Error("there are no Local Folders");
  const findFolder = async () =>
    (await messenger.folders.getSubFolders(root.id)).find((folder) => folder.name === name);
  // `create` rejects if a concurrent call has created the folder.
  const createFolder = () =>
    messenger.folders
      .create(root.id, name)
      .catch(async (error) => (await findFolder()) ?? Promise.reject(error));
  return (await findFolder()) ?? createFolder();
}
