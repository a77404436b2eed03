// The records of a spool's files. One record is one commit: see docs/spool.md.
import { createHash } from "node:crypto";

import { readU64, writeU64 } from "./frames";

const MAGIC = Buffer.from("PSP1");
const CHECK_AT = 4;
const LENGTH_AT = 12;
const PROGRESS_AT = 16;
const PRODUCER_AT = 40;
const ROWS_AT = 72;
const ROW_HEADER_BYTES = 20;

export interface Progress {
  /** 32 hexadecimal digits. */
  producerId: string;
  lastId: number;
  /** No higher ID has been given to the broker. */
  sentThrough: number;
  /** The messages up to here are no longer needed. */
  settledThrough: number;
}

export interface Row {
  publishId: number;
  spooledUnixMs: number;
  /** The whole PUBLISH. */
  frame: Buffer;
}

export interface SpoolRecord {
  progress: Progress;
  rows: Row[];
  size: number;
}

// With the position in it, a payload that is itself a spool file cannot pass for records.
function checksum(record: Buffer, position: number): Buffer {
  const hash = createHash("sha256").update(`${position}:`).update(record.subarray(LENGTH_AT));
  return hash.digest().subarray(0, LENGTH_AT - CHECK_AT);
}

export function encodeRecord(rows: readonly Row[], progress: Progress, position: number): Buffer {
  const size = rows.reduce((sum, row) => sum + ROW_HEADER_BYTES + row.frame.length, ROWS_AT);
  const record = Buffer.allocUnsafe(size);
  MAGIC.copy(record);
  record.writeUInt32BE(size, LENGTH_AT);
  writeU64(record, progress.lastId, PROGRESS_AT);
  writeU64(record, progress.sentThrough, PROGRESS_AT + 8);
  writeU64(record, progress.settledThrough, PROGRESS_AT + 16);
  record.write(progress.producerId, PRODUCER_AT, "latin1");
  let at = ROWS_AT;
  for (const { publishId, spooledUnixMs, frame } of rows) {
    writeU64(record, publishId, at);
    writeU64(record, spooledUnixMs, at + 8);
    record.writeUInt32BE(frame.length, at + 16);
    at += ROW_HEADER_BYTES + frame.copy(record, at + ROW_HEADER_BYTES);
  }
  checksum(record, position).copy(record, CHECK_AT);
  return record;
}

/** `bytes` are those of a file from `position` on. Undefined if they begin with no whole record. */
export function decodeRecord(bytes: Buffer, position: number): SpoolRecord | undefined {
  if (bytes.length < ROWS_AT || !MAGIC.equals(bytes.subarray(0, CHECK_AT))) return undefined;
  const size = bytes.readUInt32BE(LENGTH_AT);
  if (size < ROWS_AT || size > bytes.length) return undefined;
  const record = bytes.subarray(0, size);
  if (!checksum(record, position).equals(record.subarray(CHECK_AT, LENGTH_AT))) return undefined;
  const rows: Row[] = [];
  for (let at = ROWS_AT; at < size;) {
    const end = at + ROW_HEADER_BYTES + record.readUInt32BE(at + 16);
    const frame = record.subarray(at + ROW_HEADER_BYTES, end);
    rows.push({ publishId: readU64(record, at), spooledUnixMs: readU64(record, at + 8), frame });
    at = end;
  }
  const progress = {
    producerId: record.toString("latin1", PRODUCER_AT, ROWS_AT),
    lastId: readU64(record, PROGRESS_AT),
    sentThrough: readU64(record, PROGRESS_AT + 8),
    settledThrough: readU64(record, PROGRESS_AT + 16),
  };
  return { progress, rows, size };
}

/** Tells damage from a torn last write, behind which there can be no whole record. */
export function hasRecordAfter(file: Buffer, position: number): boolean {
  for (let at = position; (at = file.indexOf(MAGIC, at + 1)) >= 0;) {
    if (decodeRecord(file.subarray(at), at)) return true;
  }
  return false;
}
