/** Helpers shared by the open and cancel forms. */

import { AccessCode, InvalidCodeError } from "../lib/format/access-code";
import { createElement } from "../lib/render/element";
import type { Explanation } from "./i18n";
import { describeInvalidCode } from "./strings";

export const getElement = <T extends HTMLElement = HTMLElement>(id: string) =>
  document.getElementById(id) as T;

export const codeField = getElement<HTMLInputElement>("code");

export const renderExplanation = ([title, text]: Explanation) => [
  createElement("strong", {}, title),
  createElement("p", {}, text),
];

/** Shows `explanation` and focuses the invalid `field`. With no arguments, clears the error. */
export function showError(explanation?: Explanation, field?: HTMLInputElement): void {
  getElement("problem").replaceChildren(...(explanation ? renderExplanation(explanation) : []));
  for (const input of document.querySelectorAll("input")) input.ariaInvalid = `${input === field}`;
  field?.focus();
  if (explanation) getElement("problem").scrollIntoView({ block: "nearest" });
}

export function readEnteredCode(): AccessCode | undefined {
  try {
    const code = AccessCode.parse(codeField.value);
    codeField.value = code.text;
    return code;
  } catch (error) {
    if (!(error instanceof InvalidCodeError)) throw error;
    showError(describeInvalidCode(error), codeField);
    return undefined;
  }
}

export function setSubmitHandler(task: () => Promise<void>): void {
  const form = getElement("form");
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.dataset.busy) return;
    form.dataset.busy = "true";
    showError();
    await task().finally(() => delete form.dataset.busy);
  };
}
