/** A message's Date and Received times. See docs/reference/format.md. */

import { getFieldValues, type Headers, trimWhitespace } from "./fields";

const MAX_DATE_CHARACTERS = 256;
const MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const ZONE_HOURS = new Map(
  Object.entries({ edt: -4, est: -5, cdt: -5, cst: -6, mdt: -6, mst: -7, pdt: -7, pst: -8 }),
);
// RFC 5322, 3.3 and 4.3. `Date.parse` reads these differently in each browser.
const DATE =
  /^(?:[a-z]+ ?, ?)?(\d\d?) ([a-z]{3}) (\d{2,4}) (\d\d?) ?: ?([0-5]\d)(?: ?: ?([0-5]\d|60))?(?: ?([+-])(\d\d)([0-5]\d)| ([a-z]{1,5}))?$/i;
const COMMENT = /\([^()]*\)/g;

/** Unix times in seconds, or undefined if unknown. */
export interface MessageTimes {
  readonly written: number | undefined;
  readonly received: number | undefined;
}

export function parseDate(value: string): number | undefined {
  let text = trimWhitespace(value);
  if ([...text].length > MAX_DATE_CHARACTERS) return undefined;
  while (text.search(COMMENT) >= 0) text = text.replace(COMMENT, " ");
  const match = DATE.exec(trimWhitespace(text).replace(/[ \t]+/g, " "));
  if (!match) return undefined;
  const [, day, monthName = "", yearText = "", hour, minute, second = 0] = match;
  const [sign, zoneHours, zoneMinutes, zone = ""] = match.slice(7);
  const isRecent = yearText.length === 2 && Number(yearText) < 50;
  const year = Number(yearText) + (yearText.length === 4 ? 0 : isRecent ? 2000 : 1900);
  const month = MONTHS.indexOf(monthName.toLowerCase());
  const local = new Date(Date.UTC(year, month, Number(day), Number(hour), Number(minute)));
  if (year < 1900 || month < 0 || Number(hour) > 23 || local.getUTCDate() !== Number(day)) {
    return undefined;
  }
  const offsetMinutes = sign
    ? Number(sign + zoneHours) * 60 + Number(sign + zoneMinutes)
    : (ZONE_HOURS.get(zone.toLowerCase()) ?? 0) * 60;
  return local.getTime() / 1000 + Number(second) - offsetMinutes * 60;
}

export function readMessageTimes(inner: Headers, outer: Headers | undefined): MessageTimes {
  // The topmost Received field was added by the recipient's own server.
  const [trace] = outer ? getFieldValues(outer, "received") : [];
  const received = trace ? parseDate(trace.slice(trace.lastIndexOf(";") + 1)) : undefined;
  // If the inner message has no Date, the sealer writes the current time in the outer Date.
  const innerDates = getFieldValues(inner, "date");
  const [date, ...others] =
    innerDates.length || !outer ? innerDates : getFieldValues(outer, "date");
  const written = date === undefined || others.length ? undefined : parseDate(date);
  return { written: written ?? received, received };
}
