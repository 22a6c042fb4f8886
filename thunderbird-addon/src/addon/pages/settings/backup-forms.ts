import type { Account } from "../../accounts/accounts";
import { MIN_PASSPHRASE_LENGTH, restoreBackup, saveBackup } from "../../accounts/backup";
import { LocalizedError, t } from "../../platform/i18n";
import { createField, createForm, createParagraph } from "../controls";
import { Section } from "./section";

export function createBackupForm(section: Section, account: Account): HTMLElement {
  const [first, second] = [
    createField("passphrase", "password"),
    createField("passphraseAgain", "password"),
  ];
  async function submitBackup() {
    const passphrase = first.input.value;
    if ([...passphrase].length < MIN_PASSPHRASE_LENGTH) {
      throw new LocalizedError("passphraseShort", String(MIN_PASSPHRASE_LENGTH));
    }
    if (passphrase !== second.input.value) throw new LocalizedError("passphrasesDiffer");
    await saveBackup(account, passphrase);
  }
  const explanation = createParagraph(t("backupWhy"));
  return createForm(
    "saveBackup",
    () => section.runTask("working", submitBackup),
    explanation,
    first.label,
    second.label,
  );
}

export const createRestoreSection = (onRestored: () => Promise<void>) =>
  new Section(t("restoreTitle"), async (section) => {
    const [file, passphrase] = [
      createField("backupFile", "file"),
      createField("itsPassphrase", "password", false),
    ];
    async function submitRestore() {
      const selectedFile = file.input.files?.[0] ?? new Blob();
      const address = await restoreBackup(selectedFile, passphrase.input.value);
      await onRestored();
      section.showMessage(t("restored", address), "done");
    }
    const fields = [createParagraph(t("restoreWhy")), file.label, passphrase.label];
    return [createForm("restore", () => section.runTask("working", submitRestore), ...fields)];
  });
