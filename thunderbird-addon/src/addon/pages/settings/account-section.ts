/** The settings section for one address: its state and the available actions. */

import { formatFingerprint } from "../../../lib/keys/fingerprint";
import { type Child, createElement } from "../../../lib/render/element";
import { type Account, loadAccount, needsBackup, updateAccount } from "../../accounts/accounts";
import { auditAccount, type ReadyAccount } from "../../accounts/audit";
import { rotateKey } from "../../accounts/enrolment";
import { findSigningAddress, needsDraftsCheck } from "../../accounts/send-as";
import { createOwner, requireDirectory } from "../../accounts/server";
import { syncAccount } from "../../accounts/sync";
import { checkDrafts } from "../../compose/drafts";
import { showDialog } from "../../platform/dialog";
import { formatError, t } from "../../platform/i18n";
import { loadItem } from "../../platform/store";
import {
  createButton,
  createDescriptionList,
  createDisclosure,
  createForm,
  createIcon,
  createParagraph,
  createRow,
} from "../controls";
import { createBackupForm } from "./backup-forms";
import { renderCodesList } from "./codes-list";
import { createComputerSelector, renderComputersList } from "./computers-list";
import { createDeliverySelector, createSetupForm, renderPendingEnrolment } from "./enrol-steps";
import { renderLinksList } from "./links-list";
import { Section } from "./section";

async function renderKeyActions(section: Section, { key }: ReadyAccount): Promise<Child[]> {
  const selector = await createComputerSelector(key.public);
  async function confirmRotation() {
    const computers = await selector.confirmSelection();
    if (computers) await rotateKey(key, computers);
  }
  async function confirmRevocation() {
    const choices = ["goBack", "revokeRetired", "revokeStolen"] as const;
    const choice = await showDialog({
      title: t("revokeTitle"),
      paragraphs: [t("revokeWhy")],
      choices,
    });
    if (choice === "goBack") return;
    await (await createOwner(key)).revokeKey(choice === "revokeStolen" ? "compromised" : "retired");
    await updateAccount(key.public.name, { enrolling: undefined });
  }
  return [
    createParagraph(t("rotateWhy")),
    selector.node,
    createRow(
      createButton("rotate", () => section.runTask("makingKeys", confirmRotation)),
      createButton("revoke", () => section.runTask("working", confirmRevocation)),
    ),
  ];
}

async function renderDraftsWarning(section: Section, address: string): Promise<Child[]> {
  if (await loadItem("localDrafts", address)) return [];
  const recheck = () => section.runTask("working", () => checkDrafts(address));
  return [
    createParagraph(`${t("draftsUnchecked")} ${t("draftsHow")}`, "problem"),
    createRow(createButton("checkDrafts", recheck)),
  ];
}

async function renderReadyAccount(
  section: Section,
  account: Account,
  ready: ReadyAccount,
): Promise<Child[]> {
  const { name: address, fingerprint, scheme = "" } = ready.key.public;
  if (needsBackup(account)) {
    return [createElement("h3", {}, t("backupTitle")), createBackupForm(section, account)];
  }
  // Under end-to-end delivery, this is the default for a switch to the gateway.
  const isSentReadable = ready.delivery !== "gateway" || account.sentCopies?.readable === true;
  const delivery = createDeliverySelector(address, ready.delivery, isSentReadable);
  const saveDelivery = async () => {
    await (await createOwner(ready.key)).setDelivery(delivery.getValue());
    await updateAccount(address, { wantedDelivery: undefined }); // invalidates caches
    await delivery.saveSentChoice();
  };
  return [
    createElement("p", { className: "ready" }, createIcon("good"), t("own_ready")),
    ...(await renderDraftsWarning(section, address)),
    createForm("saveDelivery", () => section.runTask("working", saveDelivery), delivery.node),
    ...(await renderCodesList(section, account, ready.key)),
    await renderLinksList(section, ready.key),
    await renderComputersList(ready.key.public),
    createDisclosure("anotherBackup", createBackupForm(section, account)),
    createDisclosure("replaceKey", ...(await renderKeyActions(section, ready))),
    createDisclosure(
      "details",
      createDescriptionList([
        [t("detailFingerprint"), formatFingerprint(fingerprint)],
        [t("detailKeyScheme"), scheme],
        [t("detailOldKeys"), String(account.keyring.keys.length - 1)],
      ]),
    ),
  ];
}

/** Returns the localized reason if the account could not be synced. */
const runSync = (address: string): Promise<string | undefined> =>
  syncAccount(address).then(
    (status) => (status === "synced" ? undefined : t(`sync_${status}`)),
    (error) => t("syncFailed", formatError(error)),
  );

async function renderAccount(section: Section, address: string): Promise<Child[]> {
  const server = await requireDirectory();
  server.clearCache();
  const signingAddress = await findSigningAddress(server, address).catch(() => address);
  if (signingAddress !== address) {
    const description = createParagraph(t("usesOtherKey", signingAddress));
    if (!(await needsDraftsCheck(address))) return [description];
    return [description, ...(await renderDraftsWarning(section, address))];
  }
  const result = await auditAccount(server, address).catch((error: unknown) => ({ error }));
  const syncProblem = "state" in result && result.state === "ready" && (await runSync(address));
  const account = await loadAccount(address);
  const backup = account && createDisclosure("anotherBackup", createBackupForm(section, account));
  if ("error" in result) {
    const retryButton = section.createRefreshButton("tryAgain");
    return [createParagraph(formatError(result.error), "problem"), createRow(retryButton), backup];
  }
  if (account?.enrolling) return renderPendingEnrolment(section, address, account.enrolling);
  if (result.state === "ready") {
    const children = account ? await renderReadyAccount(section, account, result) : [];
    return [syncProblem && createParagraph(syncProblem, "problem"), ...children];
  }
  const { state } = result;
  if (state === "notServed") return [createParagraph(t("own_notServed"), "quiet"), backup];
  if (state === "noRight") return [createParagraph(t("own_noRight"), "problem")];
  if (state === "new") return [createSetupForm(section, address, "setUp")];
  const newKeyControls = [
    createParagraph(t("newKeyWhy")),
    createSetupForm(section, address, "makeNewKey"),
  ];
  const explanation = createParagraph(t(`own_${state}`), state === "elsewhere" ? "" : "problem");
  return [explanation, createDisclosure("startAfresh", ...newKeyControls), backup];
}

export const createAccountSection = (address: string): Section =>
  new Section(address, (section) => renderAccount(section, address));
