/** The messages that went as links from one sender address: their status, and withdrawal. */

import type { SentLink } from "../../../lib/directory/owner";
import type { SecretKey } from "../../../lib/keys/secret-key";
import { type Child, createElement } from "../../../lib/render/element";
import { formatSize } from "../../../lib/render/size";
import { createOwner, requireDirectory } from "../../accounts/server";
import { showDialog } from "../../platform/dialog";
import { formatError, t } from "../../platform/i18n";
import { createButton, createDisclosure, createParagraph } from "../controls";
import type { Section } from "./section";

const formatTime = (seconds: number) =>
  new Date(1000 * seconds).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

function describeStatus({ fetched, state, ended, expires }: SentLink): string {
  const fetchStatus = fetched ? t("linkFetched", formatTime(fetched)) : t("linkNotFetched");
  return `${fetchStatus} ${t(`link_${state}`, formatTime(ended ?? expires))}`;
}

async function renderLinks(section: Section, key: SecretKey): Promise<Child> {
  const { reader } = await (await requireDirectory()).getDocument();
  const owner = await createOwner(key);
  const links = reader ? await owner.listLinks() : [];
  const rows = links.map((link) => {
    async function confirmWithdrawal() {
      const choice = await showDialog({
        title: t("withdrawLinkTitle", link.recipient),
        paragraphs: [t("withdrawLinkWhy")],
        choices: ["goBack", "withdrawLink"],
      });
      if (choice === "withdrawLink") await owner.withdrawLink(link.reference);
    }
    const summary = `${link.recipient} · ${formatTime(link.created)} · ${formatSize(link.size)}`;
    const button = createButton("withdrawLink", () =>
      section.runTask("working", confirmWithdrawal),
    );
    button.ariaLabel = `${t("withdrawLink")}: ${summary}`;
    const status = createParagraph(describeStatus(link), "quiet");
    const description = createElement("div", {}, summary, status);
    return createElement("li", {}, description, link.state === "active" && button);
  });
  const list = createElement("ul", { className: "contacts" }, ...rows);
  const explanation = createParagraph(t("linksWhy"), "quiet");
  return rows.length > 0 && createDisclosure("linksTitle", explanation, list);
}

/** A failure to list the links must not hide the account's other settings. */
export const renderLinksList = (section: Section, key: SecretKey): Promise<Child> =>
  renderLinks(section, key).catch((error) =>
    createDisclosure("linksTitle", createParagraph(formatError(error), "quiet")),
  );
