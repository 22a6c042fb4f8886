/** The web reader: opens mail with an access code, on the recipient's device. */

import { startCancelForm } from "./cancel-form";
import { getElement, showError } from "./form";
import { getExplanation, localizePage } from "./i18n";
import { LinkSource } from "./link/source";
import { startOpenForm } from "./open-form";

localizePage();
// Feature detection: this is the newest API that src/lib needs.
if (!Uint8Array.fromBase64) showError(getExplanation("oldBrowser"));
else if (/[?&]cancel\b/i.test(location.search)) startCancelForm();
else startOpenForm(LinkSource.fromLocation());
getElement<HTMLFieldSetElement>("fields").disabled = !getElement("form").onsubmit;
