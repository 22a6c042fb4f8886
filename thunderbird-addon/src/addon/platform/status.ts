/** The status displayed by a toolbar button and its panel. */

import { setSessionValue } from "./session";

export type Severity = "good" | "warn" | "bad" | "idle";

export interface Status {
  readonly mood: Severity;
  readonly label: string;
  readonly paragraphs: readonly string[];
  readonly people?: readonly { address: string; mood: Severity; how: string }[];
  /** Rows of the details view, the only place that shows technical terms. */
  readonly details?: readonly (readonly [string, string])[];
  /** The message that the export button saves. */
  readonly messageId?: number;
}

export const getStatusKey = (tabId: number): string => `status:${tabId}`;

export async function showStatus(action: messenger.Action, tabId: number, status: Status) {
  const title = [`Twinseal: ${status.label}`, ...status.paragraphs].join("\n");
  await Promise.all([
    action.setLabel({ tabId, label: status.label }),
    action.setTitle({ tabId, title }),
    action.setIcon({ tabId, path: `icons/${status.mood}.svg` }),
    setSessionValue(getStatusKey(tabId), status),
  ]);
}

/** Calls `showPercent` at most every 250 ms, and not at all during the first 250 ms. */
export function throttleProgress(
  showPercent: (percent: string) => Promise<unknown>,
): (fraction: number) => void {
  let lastCallTime = performance.now();
  return (fraction) => {
    if (performance.now() - lastCallTime < 250) return;
    lastCallTime = performance.now();
    showPercent(String(Math.floor(fraction * 100))).catch(console.warn);
  };
}
