import { KIB, MIB } from "./bytes";

export const MAX_HEADERS_BYTES = MIB;
export const MAX_RECIPIENTS = 1000;
export const MAX_REPLY_RECIPIENTS = 100;
export const MAX_STANZAS = 1024;
export const MAX_STANZA_BYTES = 2 * KIB;
export const MAX_RECORD_BYTES = MIB;
export const MAX_KEY_BYTES = 64 * KIB;
/** Bounds the nesting, which JSON parsers do not agree on. */
export const MAX_KEY_BRACKETS = 512;
export const MAX_STATEMENT_HEADER_BYTES = 384;
export const MAX_MAILBOX_CHARACTERS = 65536;
export const MAX_KEY_FILE_BYTES = 4 * MIB;
export const MAX_OUTER_PARTS = 100;

export const getMaxRecordCount = (plaintextBytes: number): number =>
  1024 + Math.floor(plaintextBytes / 256);
