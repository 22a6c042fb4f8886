import type { Pin } from "../../../lib/directory/client";
import { fetchDocument } from "../../../lib/directory/document";
import { normalizeServerUrl } from "../../../lib/directory/transport";
import { formatFingerprint } from "../../../lib/keys/fingerprint";
import { getDirectory, getManagedPin, saveServerPin } from "../../accounts/server";
import { LocalizedError, t } from "../../platform/i18n";
import {
  createButton,
  createDescriptionList,
  createDisclosure,
  createField,
  createForm,
  createParagraph,
  createRow,
} from "../controls";
import { Section } from "./section";

export function createServerSection(onChosen: () => Promise<void>): Section {
  let pendingPin: Pin | undefined;

  function createAddressForm(section: Section) {
    const { input, label } = createField("serverAddress", "text");
    const findServer = async () => {
      const url = normalizeServerUrl(input.value);
      if (!url) throw new LocalizedError("serverNotHttps");
      pendingPin = { url, fingerprint: (await fetchDocument(url)).key.fingerprint };
    };
    return createForm("findServer", () => section.runTask("working", findServer), label);
  }

  function renderConfirmation(section: Section, pin: Pin) {
    const createChoiceHandler = (matches: boolean) => () =>
      section.runTask("working", async () => {
        pendingPin = undefined;
        if (!matches) return section.showMessage(t("serverMismatch"), "problem");
        await saveServerPin(pin);
        await onChosen();
      });
    return [
      createParagraph(t("serverCompare", pin.url)),
      createParagraph(formatFingerprint(pin.fingerprint), "fingerprint"),
      createRow(
        createButton("itMatches", createChoiceHandler(true), "primary"),
        createButton("itDiffers", createChoiceHandler(false)),
      ),
    ];
  }

  return new Section(t("serverTitle"), async (section) => {
    if (pendingPin) return renderConfirmation(section, pendingPin);
    const pin = (await getDirectory())?.pin;
    if (!pin) return [createParagraph(t("serverAsk")), createAddressForm(section)];
    const managed = Boolean(await getManagedPin());
    return [
      createParagraph(t(managed ? "serverManaged" : "serverChosen", pin.url)),
      createDisclosure(
        "details",
        createDescriptionList([[t("detailFingerprint"), formatFingerprint(pin.fingerprint)]]),
      ),
      !managed && createDisclosure("changeServer", createAddressForm(section)),
    ];
  });
}
