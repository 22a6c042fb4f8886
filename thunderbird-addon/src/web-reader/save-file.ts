import type { Data } from "../lib/format/bytes";
import { createElement } from "../lib/render/element";

const URL_REVOKE_DELAY_MS = 60_000;

export function saveFile(data: Data, name: string): void {
  // With its own type, an HTML attachment could be rendered in this site's origin, and the browser
  // would add an extension to a name that has none.
  const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  createElement("a", { href, download: name, target: "_self" }).click();
  setTimeout(() => URL.revokeObjectURL(href), URL_REVOKE_DELAY_MS);
}
