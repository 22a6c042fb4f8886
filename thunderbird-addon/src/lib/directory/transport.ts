import { getRandomBytes, toBase64url } from "../format/bytes";
import { isObject, type Json } from "../keys/statement";

const TIMEOUT_MS = 10_000;

/** The key server gave no usable response. This never means that the address has no key. */
export class ServerError extends Error {
  /** The HTTP status, if the server returned an error response. */
  status?: number;
}

export class UnreachableError extends ServerError {}

export const generateNonce = (): string => toBase64url(getRandomBytes(18));

/** Returns `input` as an HTTPS URL with no trailing slash, or undefined if it is not one. */
export function normalizeServerUrl(input: string): string | undefined {
  const text = input.trim().includes("://") ? input.trim() : `https://${input.trim()}`;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  return url?.protocol === "https:" ? url.origin + url.pathname.replace(/\/+$/, "") : undefined;
}

export async function requestJson(url: string, body?: Json): Promise<Json> {
  const post = { method: "POST", headers: { "Content-Type": "application/json" } };
  const response = await fetch(url, {
    ...(body && { ...post, body: JSON.stringify(body) }),
    cache: "no-store",
    credentials: "omit",
    redirect: "error",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch((cause) => {
    throw new UnreachableError(new URL(url).host, { cause });
  });
  const json: unknown = response.status === 204 ? {} : await response.json().catch(() => null);
  if (response.ok && isObject(json)) return json;
  const detail = isObject(json) && typeof json.detail === "string" ? json.detail : undefined;
  if (detail) throw Object.assign(new ServerError(detail), { status: response.status });
  throw new ServerError(`its response (HTTP ${response.status}) has an unexpected format`);
}
