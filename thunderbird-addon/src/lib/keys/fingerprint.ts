export const formatFingerprint = (fingerprint: string): string =>
  fingerprint.replace(/.{8}(?!$)/g, "$& ");
