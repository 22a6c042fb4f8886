/**
 * postal-mime joins each part's bytes through a Blob: two inter-process calls, which dominate the
 * parse time of mail with many parts. It has no such option, so local-blob-plugin.ts substitutes
 * this class in its decoder modules, and fails the build if they change.
 */

import { concatBytes } from "../format/bytes";

export class LocalBlob {
  constructor(readonly chunks: readonly Uint8Array[]) {}

  async arrayBuffer(): Promise<ArrayBuffer> {
    return concatBytes(this.chunks).buffer;
  }
}
