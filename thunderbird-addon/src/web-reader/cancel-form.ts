/** The form that cancels a code. The server receives a derived token, never the code. */

import { cancelCode } from "../lib/directory/codes";
import { codeField, getElement, readEnteredCode, setSubmitHandler, showError } from "./form";
import { getExplanation } from "./i18n";
import { SERVER } from "./network";

async function cancelEnteredCode(): Promise<void> {
  const code = readEnteredCode();
  if (!code) return;
  try {
    const result = await cancelCode(SERVER, code);
    if (result !== "cancelled") return showError(getExplanation(result), codeField);
  } catch {
    return showError(getExplanation("notCancelled"), codeField);
  }
  document.body.dataset.view = "cancelled";
  getElement("cancelled").focus();
}

export function startCancelForm(): void {
  document.body.dataset.view = "cancel";
  setSubmitHandler(cancelEnteredCode);
}
