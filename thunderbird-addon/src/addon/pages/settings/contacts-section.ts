import { formatFingerprint } from "../../../lib/keys/fingerprint";
import { parsePublicKey } from "../../../lib/keys/public-key";
import { createElement } from "../../../lib/render/element";
import { removeContactKey } from "../../accounts/contacts";
import { t } from "../../platform/i18n";
import { loadAllItems } from "../../platform/store";
import { createButton, createParagraph } from "../controls";
import { Section } from "./section";

export const createContactsSection = () =>
  new Section(t("contactsTitle"), async (section) => {
    const contacts = [...(await loadAllItems("contact"))].sort(([a], [b]) => a.localeCompare(b));
    const rows = contacts.map(async ([address, { key }]) => {
      const fingerprint = createParagraph(
        formatFingerprint((await parsePublicKey(key)).fingerprint),
        "fingerprint",
      );
      const forgetButton = createButton("forget", () =>
        section.runTask("working", () => removeContactKey(address)),
      );
      forgetButton.ariaLabel = `${t("forget")}: ${address}`;
      return createElement("li", {}, createElement("div", {}, address, fingerprint), forgetButton);
    });
    return [
      createParagraph(t(contacts.length ? "contactsWhy" : "contactsNone"), "quiet"),
      createElement("ul", { className: "contacts" }, ...(await Promise.all(rows))),
    ];
  });
