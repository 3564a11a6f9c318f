// One event of a Chrome trace, as ranges of the scanner's buffer. Nothing is decoded until it is asked for.
import type { StringTable } from '../../string-table.ts';
import { NONE } from '../../table.ts';

/** The keys that are read, each with the spellings that it has had. Every other key is skipped. */
export const EVENT_KEYS = {
  phase: ['ph'],
  category: ['cat'],
  name: ['name'],
  process: ['pid'],
  thread: ['tid'],
  start: ['ts'],
  duration: ['dur'],
  args: ['args'],
} as const;

export const ARGUMENT_KEYS = {
  opId: ['External id', 'external id'],
  correlation: ['correlation', 'correlation_id'],
  device: ['device', 'Device Id'],
  stream: ['stream'],
  originalStream: ['original_stream'],
  registers: ['registers per thread'],
  sharedBytes: ['shared memory'],
  grid: ['grid'],
  block: ['block'],
  bytes: ['bytes'],
  inputDims: ['Input Dims', 'Input dims'],
  inputTypes: ['Input type'],
  inputStrides: ['Input Strides'],
  inputValues: ['Concrete Inputs'],
  graphNode: ['graph node id'],
  nodeLabel: ['str', 'annotation'],
  kernelName: ['kernel'],
  estimatedGb: ['kernel_num_gb'],
  estimatedFlops: ['kernel_flop'],
  sequence: ['Sequence number'],
  callStack: ['Call stack'],
  collective: ['Collective name'],
  inputElements: ['In msg nelems'],
  outputElements: ['Out msg nelems'],
  groupSize: ['Group size'],
  groupName: ['Process Group Name', 'Process Group ID'],
  groupRanks: ['Process Group Ranks'],
  groupDescription: ['Process Group Description'],
  placeInGroup: ['Rank'],
  peer: ['Src Rank', 'Dst Rank'],
  collectiveNumber: ['Seq'],
  inputSplits: ['In split size'],
  outputSplits: ['Out split size'],
  finished: ['finished'],
  elementType: ['dtype'],
  address: ['Addr'],
  changedBytes: ['Bytes'],
  allocatedBytes: ['Total Allocated'],
  reservedBytes: ['Total Reserved'],
  label: ['name'],
  kernelDetails: ['kernel_details'],
  copyDetails: ['memcpy_details'],
  memsetDetails: ['Memset_details', 'memset_details'],
  compilerOp: ['hlo_op'],
  frameworkOp: ['tf_op'],
  stepNumber: ['step_num'],
} as const;

type FieldName = keyof typeof EVENT_KEYS | keyof typeof ARGUMENT_KEYS;
const FIELD_NAMES = [...Object.keys(EVENT_KEYS), ...Object.keys(ARGUMENT_KEYS)];
export const Field = Object.fromEntries(FIELD_NAMES.map((name, index) => [name, index])) as Record<FieldName, number>;

/** A saved value is its start, and then its length and field in one integer. No event is too long for the other 26 bits. */
const FIELD_BITS = Math.ceil(Math.log2(FIELD_NAMES.length));
const FIELD_MASK = (1 << FIELD_BITS) - 1;
export const MOST_SAVED_INTEGERS = 2 * FIELD_NAMES.length + 1;

export const fieldsByKey = (keys: Partial<Record<FieldName, readonly string[]>>): Map<string, number> =>
  new Map(Object.entries(keys).flatMap(([name, spellings]) => spellings.map((key) => [key, Field[name as FieldName]])));

const utf8 = new TextDecoder('utf-8', { ignoreBOM: true });

/** The PyTorch profiler does not escape strings, so text that is not valid JSON is taken as it stands. */
function decodeString(bytes: Uint8Array): string {
  const text = utf8.decode(bytes);
  if (!text.includes('\\')) return text;
  try {
    return JSON.parse(`"${text}"`);
  } catch {
    return text;
  }
}

export const PHASE_SPAN = 0x58; // X
export const PHASE_METADATA = 0x4d; // M
export const PHASE_INSTANT = 0x69; // i
const DIGIT_0 = 0x30;
const DOT = 0x2e;
/** No time, size or id passes 64 bits, and sums of larger ones would overflow. */
const LARGEST = 2 ** 64;
const isDigit = (byte: number): boolean => byte >= DIGIT_0 && byte <= DIGIT_0 + 9;

export class EventFields {
  bytes: Uint8Array = new Uint8Array(0);
  /** The same bytes, to be read four at a time. */
  words: DataView = new DataView(this.bytes.buffer);
  private readonly starts = new Int32Array(FIELD_NAMES.length);
  private readonly ends = new Int32Array(FIELD_NAMES.length);
  /** Stamping each field with its event's serial number saves clearing them all for every event. */
  private readonly stamps = new Int32Array(FIELD_NAMES.length);
  private serial = 0;
  /** The fields that this event has. */
  private readonly present = new Uint8Array(FIELD_NAMES.length);
  private presentCount = 0;

  clear(bytes: Uint8Array): void {
    if (bytes !== this.bytes) this.words = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    this.bytes = bytes;
    this.serial++;
    this.presentCount = 0;
  }

  /** A string's range leaves out its quotes, so a number written as a string reads as a number. */
  set(field: number, start: number, end: number): void {
    if (!this.has(field)) this.present[this.presentCount++] = field;
    this.starts[field] = start;
    this.ends[field] = end;
    this.stamps[field] = this.serial;
  }

  /** Writes where its values lie, for another thread, and returns the place after that. Flow events, which nothing reads, are left out. */
  save(places: Int32Array, at: number): number {
    const phase = this.firstByte(Field.phase);
    if (phase !== PHASE_SPAN && phase !== PHASE_INSTANT && phase !== PHASE_METADATA) return at;
    const { present, presentCount, starts, ends } = this;
    for (let index = 0; index < presentCount; index++) {
      const field = present[index]!;
      places[at++] = starts[field]!;
      places[at++] = ((ends[field]! - starts[field]!) << FIELD_BITS) | field;
    }
    places[at] = NONE;
    return at + 1;
  }

  /** The event cannot be saved again. */
  restore(bytes: Uint8Array, places: Int32Array, at: number): number {
    this.clear(bytes);
    const { starts, ends, stamps, serial } = this;
    for (let start = places[at]!; start !== NONE; at += 2, start = places[at]!) {
      const packed = places[at + 1]!;
      const field = packed & FIELD_MASK;
      starts[field] = start;
      ends[field] = start + (packed >>> FIELD_BITS);
      stamps[field] = serial;
    }
    return at + 1;
  }

  has(field: number): boolean {
    return this.stamps[field] === this.serial;
  }

  firstByte(field: number): number {
    return this.has(field) ? this.bytes[this.starts[field]!]! : 0;
  }

  text(field: number): string | null {
    return this.has(field) ? decodeString(this.bytes.subarray(this.starts[field], this.ends[field])) : null;
  }

  intern(field: number, strings: StringTable): number {
    return this.has(field)
      ? strings.internBytes(this.words, this.starts[field]!, this.ends[field]!, decodeString)
      : NONE;
  }

  /**
   * The value less `origin`; NaN where absent or no number. The origin comes off before the fraction
   * is added, because a double keeps only a quarter of a microsecond of an epoch time.
   */
  number(field: number, origin = 0): number {
    if (!this.has(field)) return Number.NaN;
    const { bytes } = this;
    const start = this.starts[field]!;
    const end = this.ends[field]!;
    let i = start;
    let wholePart = 0;
    for (; i < end && isDigit(bytes[i]!); i++) wholePart = wholePart * 10 + (bytes[i]! - DIGIT_0);
    let fraction = 0;
    let scale = 1;
    if (i < end && bytes[i] === DOT)
      for (i++; i < end && isDigit(bytes[i]!); i++, scale *= 10) fraction = fraction * 10 + (bytes[i]! - DIGIT_0);
    if (i === end && end > start && wholePart < LARGEST && end - start < 32)
      return wholePart - origin + fraction / scale;
    const value = Number(this.text(field)?.trim() || Number.NaN);
    return Math.abs(value) < LARGEST ? value - origin : Number.NaN;
  }

  numberOrNull(field: number): number | null {
    const value = this.number(field);
    return Number.isNaN(value) ? null : value;
  }
}
