/** Session storage: shared by all pages, and survives suspension of the background page. */

export const getSessionValue = async <T>(key: string): Promise<T | undefined> =>
  (await messenger.storage.session.get(key))[key] as T | undefined;

export const setSessionValue = (key: string, value: unknown): Promise<void> =>
  messenger.storage.session.set({ [key]: value });

export const removeSessionValues = (...keys: string[]): Promise<void> =>
  messenger.storage.session.remove(keys);
