export const getRawMessage = (id: number): Promise<File> =>
  messenger.messages.getRaw(id, { data_format: "File" });
