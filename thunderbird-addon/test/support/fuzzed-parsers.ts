/** The parsers other than the container's, for tests/fuzz. Each may throw only its own error. */

import { findInvitation } from "../../src/addon/display/invitation";
import * as gatewayResult from "../../src/addon/reading/gateway-result";
import { buildReceiptHeaders } from "../../src/addon/reading/native-fields";
import { parseCalendarFields } from "../../src/addon/sending/calendar-fields";
import { parseDocument } from "../../src/lib/directory/document";
import { parseLookupResponse, parseSignerRecord } from "../../src/lib/directory/responses";
import { ServerError } from "../../src/lib/directory/transport";
import { getAuthor } from "../../src/lib/format/author";
import { readMessageTimes } from "../../src/lib/format/dates";
import { KeyError } from "../../src/lib/format/errors";
import { readHeaders } from "../../src/lib/format/fields";
import { readKeyFile } from "../../src/lib/keys/key-file";
import { parsePublicKey } from "../../src/lib/keys/public-key";
import { parseStatement } from "../../src/lib/keys/statement";
import { findForwardedContainers } from "../../src/web-reader/forwarded";

const i18n = { getMessage: (key: string) => key, getUILanguage: () => "en" };
Object.assign(globalThis, { messenger: { i18n } });

async function catchRejection(parse: () => Promise<object>) {
  try {
    return { outcome: "valid", ...(await parse()) };
  } catch (error) {
    if (error instanceof KeyError || error instanceof ServerError) return { outcome: "invalid" };
    throw error;
  }
}

export const parserCalls = {
  async parseFields(input: Blob) {
    const headers = await readHeaders(input);
    const { written, received } = readMessageTimes(headers, headers);
    gatewayResult.getGatewayVerifiedDelegate(headers);
    gatewayResult.getGatewayCodeSender(headers);
    if (/\r(?!\n)|(?<!\r)\n|\n[ \t\r]/.test(buildReceiptHeaders(headers, headers))) {
      throw new Error("a rebuilt field has a line break");
    }
    return {
      author: getAuthor(headers) ?? null,
      times: [written ?? null, received ?? null],
      verifiedAuthor: gatewayResult.getGatewayVerifiedAuthor(headers, ["a.test"]) ?? null,
    };
  },

  async parseMail(input: Blob) {
    return { count: (await findForwardedContainers(input)).containers.length };
  },

  async parseCalendar(data: Blob) {
    parseCalendarFields(await data.text());
    const attachment = { name: "", type: "text/calendar", contentId: undefined, data };
    const invitation = await findInvitation({ attachments: [attachment] }, "Europe/Paris");
    return { outcome: invitation?.heading ?? "malformed" };
  },

  parsePublicKey: (input: Blob) =>
    catchRejection(async () => ({
      fingerprints: [(await parsePublicKey(await input.text())).fingerprint],
    })),

  parseKeyFile: (input: Blob) =>
    catchRejection(async () => ({
      fingerprints: (await readKeyFile(input)).keys.map((key) => key.public.fingerprint),
    })),

  async parseStatement(input: Blob) {
    const raw = JSON.parse(await input.text());
    const getClaims = () => parseStatement("twinseal-domains-v1", raw.domains).claims;
    await catchRejection(() => parseDocument(raw));
    await catchRejection(async () => parseSignerRecord(getClaims(), {}));
    await catchRejection(() =>
      parseLookupResponse(getClaims(), "n", "alice@a.test", parsePublicKey),
    );
    return {};
  },
};
