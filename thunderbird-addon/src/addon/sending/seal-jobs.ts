/** Seals a message into a spool file, in steps between which the bridge may cancel. */

import type { OutgoingMessage, OutgoingPlan, Segment } from "../../bridge/sending/protocol";
import { type Bytes, encodeUtf8 } from "../../lib/format/bytes";
import { OpenError } from "../../lib/format/errors";
import { readHeaders } from "../../lib/format/fields";
import { getTotalSize, type Piece } from "../../lib/format/pieces";
import { generateContainer } from "../../lib/format/seal";
import type { Stopwatch } from "../../lib/format/stopwatch";
import { buildFilePart, joinLiterals } from "../../lib/mime/build";
import { encodeUnstructuredField } from "../../lib/mime/header-text";
import { generateOuterMessage, splitMessage } from "../../lib/mime/outer-message";
import { parseBlindCopies, recordBlindCopies } from "../compose/blind-copies";
import { MUST_SEAL_FIELD } from "../compose/context";
import { formatAddressField } from "../compose/inner-message";
import type { RecipientFields } from "../compose/recipients";
import { grantReplies } from "../compose/reply-grants";
import { getSealParameters, recordSeal } from "../compose/sealing";
import type { SealDecision } from "../compose/send-decision";
import { exportAsEml } from "../display/files";
import { openRawMessage } from "../display/opened-messages";
import { LocalizedError } from "../platform/i18n";
import { runWithKeepalive } from "../platform/keepalive";
import { isSealed } from "./sealed-sources";
import { createSpool, type Spool } from "./spool";

// Releases the job of a bridge that was disabled in mid-seal.
const IDLE_TIMEOUT_MS = 600_000;
const PROGRESS_INTERVAL_MS = 200;

interface JobOptions {
  readonly decision: SealDecision;
  readonly stopwatch: Stopwatch;
  readonly draft?: OutgoingMessage["draft"];
  readonly mustSeal: boolean;
  readonly isUnattended?: boolean;
  /** Replaces Thunderbird's subject. */
  readonly subject?: string;
  /** Replaces Thunderbird's recipients. */
  readonly recipientFields?: RecipientFields;
}

interface Job extends JobOptions {
  readonly release: () => void;
  timer?: ReturnType<typeof setTimeout>;
  blocks?: AsyncGenerator<Bytes, undefined>;
  spool?: Spool;
  fraction: number;
}

const jobs = new Map<string, Job>();

/** Also restarts the job's idle timeout. */
function getJob(jobId: string): Job {
  const job = jobs.get(jobId);
  if (!job) throw new Error(`seal job ${jobId} has ended`);
  clearTimeout(job.timer);
  job.timer = setTimeout(() => endSeal(jobId), IDLE_TIMEOUT_MS);
  return job;
}

const formatRecipientFields = ({ to, cc, bcc }: RecipientFields) => ({
  To: formatAddressField(to),
  Cc: formatAddressField(cc),
  Bcc: formatAddressField(bcc),
});

export function createSealJob(options: JobOptions): OutgoingPlan {
  const jobId = crypto.randomUUID();
  const { promise, resolve: release } = Promise.withResolvers<void>();
  runWithKeepalive(() => promise);
  jobs.set(jobId, { ...options, release, fraction: 0 });
  getJob(jobId);
  if (!options.recipientFields) return { action: "seal", jobId };
  const { To: to, Cc: cc, Bcc: bcc } = formatRecipientFields(options.recipientFields);
  return { action: "seal", jobId, overrides: { to, cc, bcc } };
}

/** Replaces an attached sealed message, which the new recipients could not open. */
async function openSelectedMessage(job: Job, file: File): Promise<File> {
  if (!(await isSealed(file))) return file;
  try {
    return await exportAsEml(await openRawMessage(file));
  } catch (error) {
    if (!(error instanceof OpenError)) throw error;
    if (job.isUnattended) throw new LocalizedError("filterCannotOpen");
    // A person may well forward a message that only the recipient can open.
    return file;
  }
}

async function convertSegment(job: Job, segment: Segment): Promise<Piece[]> {
  if (segment.kind === "literal") return [{ data: segment.data }];
  if (segment.kind === "base64")
    return [{ data: segment.data, run: { width: 76, lineEnd: "\r\n" } }];
  return buildFilePart(
    segment.isSelected ? await openSelectedMessage(job, segment.file) : segment.file,
  );
}

export async function startSeal({ jobId, segments }: { jobId: string; segments: Segment[] }) {
  const job = getJob(jobId);
  const { decision, stopwatch, draft, mustSeal, subject, recipientFields } = job;
  const isDraft = draft !== undefined;
  const pieces = await Promise.all(segments.map((segment) => convertSegment(job, segment)));
  const { inner, blindFields, outerFields } = await splitMessage(joinLiterals(pieces.flat()), {
    isDraft,
    showsLanguage: decision.recipientStatuses.some(({ code }) => code),
    overrides: {
      ...(recipientFields && formatRecipientFields(recipientFields)),
      ...(subject && { Subject: encodeUnstructuredField(subject) }),
      [MUST_SEAL_FIELD]: isDraft && mustSeal ? "yes" : "",
    },
  });
  await recordBlindCopies(
    inner,
    parseBlindCopies(await readHeaders(encodeUtf8(`${blindFields}\r\n`))),
  );
  await grantReplies(decision, inner);
  const { key, recipients, notice, options } = await getSealParameters(decision, stopwatch);
  const onProgress = (fraction: number) => {
    job.fraction = fraction;
  };
  const generateAndRecord = async function* () {
    let header: Blob | undefined;
    for await (const block of generateContainer(inner, key, recipients, {
      ...options,
      onProgress,
    })) {
      header ??= new Blob([block]);
      yield block;
    }
    if (header && !isDraft) await recordSeal(decision, stopwatch, header, getTotalSize(inner));
  };
  // Thunderbird reopens a draft that the bridge does not open in the format of its notice.
  const noticeType = draft?.isHtml ? "text/html" : "text/plain";
  job.blocks = generateOuterMessage(
    blindFields + outerFields,
    notice,
    generateAndRecord(),
    noticeType,
  );
  job.spool = await createSpool(jobId);
  if (!jobs.has(jobId)) await job.spool.remove(); // cancelled meanwhile
  return { bccLength: encodeUtf8(blindFields).length };
}

export async function continueSeal(jobId: string) {
  const job = getJob(jobId);
  const { blocks, spool } = job;
  if (!blocks || !spool) throw new Error(`seal job ${jobId} has not started`);
  for (const end = performance.now() + PROGRESS_INTERVAL_MS; performance.now() < end;) {
    const { value: block } = await blocks.next();
    if (!block) return { fraction: 1, sealedMessage: await spool.close() };
    await spool.write(block);
  }
  return { fraction: job.fraction };
}

export function endSeal(jobId: string): undefined {
  const job = jobs.get(jobId);
  jobs.delete(jobId);
  clearTimeout(job?.timer);
  Promise.resolve(job?.spool?.remove()).catch(console.warn).finally(job?.release);
}
