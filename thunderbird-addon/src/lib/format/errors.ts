export type Stage =
  "mail" | "header" | "unwrap" | "payload" | "signer" | "binding" | "records" | "signature";

/** The verdict Failed. The error message never includes message content. */
export class OpenError extends Error {
  constructor(
    readonly stage: Stage,
    reason: string,
  ) {
    super(reason);
  }
}

/** A key, a key file or a signed statement is invalid. */
export class KeyError extends Error {}

export class PassphraseError extends KeyError {}

export class SealError extends Error {}

export const getErrorMessage = (error: unknown): string =>
  error instanceof Error ? error.message : String(error);
