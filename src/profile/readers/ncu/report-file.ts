// .ncu-rep: length-prefixed protobuf messages, as NVIDIA's Customization Guide describes them. Reads each kernel's
// name, launch and metrics. Never decodes the session details, which hold the command line, environment and host.
import { BinaryReader, WireType } from '@bufbuild/protobuf/wire';
import { InputError } from '../../../core/input-error.ts';
import { concatBytes } from '../../../core/text.ts';
import { ProfileBuilder } from '../../builder.ts';
import type { Reader } from '../reader.ts';
import { DEVICE_NAME, isWantedMetric } from './metrics.ts';
import { type NcuResult, ncuProfile, newResult } from './results.ts';

const TESTED_VERSION = 7;
const MAX_MESSAGE_BYTES = 512 * 2 ** 20;

type Handlers = Readonly<Record<number, (reader: BinaryReader) => void>>;

function decode(bytes: Uint8Array, handlers: Handlers): void {
  const reader = new BinaryReader(bytes);
  while (reader.pos < reader.len) {
    const [field, wireType] = reader.tag();
    if (handlers[field]) handlers[field](reader);
    else if (wireType === WireType.StartGroup) throw new RangeError('a group');
    else reader.skip(wireType);
  }
}

/** For a handler that only keeps a value. */
const into =
  <Key extends PropertyKey, Value>(target: Record<Key, Value>, key: Key, read: (reader: BinaryReader) => Value) =>
  (reader: BinaryReader): void => {
    target[key] = read(reader);
  };
const whole = (reader: BinaryReader): number => Number(reader.uint64());
const text = (reader: BinaryReader): string => new TextDecoder().decode(reader.bytes());

function decodeExtent(reader: BinaryReader): number[] | null {
  const sizes: Record<number, number> = {};
  decode(reader.bytes(), { 1: into(sizes, 0, whole), 2: into(sizes, 1, whole), 3: into(sizes, 2, whole) });
  const extent = [0, 1, 2].map((axis) => sizes[axis] ?? 0);
  return extent.every((size) => size > 0 && size < 2 ** 40) ? extent : null;
}

function decodeMetric(bytes: Uint8Array, strings: readonly string[], result: NcuResult): void {
  const metric = { nameId: -1 };
  const parts: { value?: Uint8Array } = {};
  decode(bytes, {
    1: into(metric, 'nameId', whole),
    2: into(parts as Record<'value', Uint8Array>, 'value', (reader) => reader.bytes()),
  });
  const name = strings[metric.nameId];
  if (!parts.value || name === undefined) return;
  if (name === DEVICE_NAME) decode(parts.value, { 1: into(result, 'deviceName', text) });
  if (!isWantedMetric(name)) return;
  const keep = (read: (reader: BinaryReader) => number) => (reader: BinaryReader) =>
    void result.metrics.set(name, read(reader));
  decode(parts.value, {
    2: keep((reader) => reader.float()),
    3: keep((reader) => reader.double()),
    4: keep(whole),
    5: keep(whole),
  });
}

function decodeResult(bytes: Uint8Array, strings: readonly string[]): NcuResult {
  const result = newResult('');
  const names = { mangled: '', plain: '', demangled: '' };
  decode(bytes, {
    5: into(names, 'mangled', text),
    6: into(names, 'plain', text),
    7: into(names, 'demangled', text),
    10: into(result, 'grid', decodeExtent),
    11: into(result, 'block', decodeExtent),
    13: (reader) => decodeMetric(reader.bytes(), strings, result),
  });
  result.name = names.demangled || names.plain || names.mangled || '(unnamed)';
  return result;
}

/** Yields how many bytes it wants next. A negative count skips them. */
type Parser<Result> = Generator<number, Result, Uint8Array>;

class ReportParser {
  readonly results: NcuResult[] = [];
  version = 0;
  ranges = 0;
  betweenBlocks = false;
  private strings: string[] = [];

  private *length(): Parser<number> {
    const bytes = yield 4;
    const length = new DataView(bytes.buffer, bytes.byteOffset).getUint32(0, true);
    if (length > MAX_MESSAGE_BYTES) throw new RangeError('a length');
    return length;
  }

  private *block(): Parser<void> {
    this.betweenBlocks = true;
    const headerBytes = yield* this.length();
    this.betweenBlocks = false;
    const counts = { sources: 0, results: 0, payloadBytes: 0 };
    const table: string[] = [];
    const countRanges = (reader: BinaryReader): void => {
      this.ranges += whole(reader);
    };
    decode(yield headerBytes, {
      1: into(counts, 'sources', whole),
      2: into(counts, 'results', whole),
      4: (reader) => decode(reader.bytes(), { 1: (strings) => void table.push(text(strings)) }),
      5: into(counts, 'payloadBytes', whole),
      7: countRanges,
      8: countRanges,
      9: countRanges,
    });
    if (table.length > 0) this.strings = table[0] === this.strings[0] ? table : [...this.strings, ...table];

    let leftBytes = counts.payloadBytes;
    for (let index = 0; index < counts.sources + counts.results; index++) {
      const length = yield* this.length();
      leftBytes -= 4 + length;
      if (leftBytes < 0) throw new RangeError('a payload');
      if (index < counts.sources) yield -length;
      else this.results.push(decodeResult(yield length, this.strings));
    }
    yield -leftBytes;
  }

  *file(): Parser<never> {
    yield -'NVR\0'.length;
    decode(yield yield* this.length(), { 1: into(this, 'version', whole) });
    for (;;) yield* this.block();
  }
}

export function createReportReader(): Reader {
  const report = new ReportParser();
  const parser = report.file();
  let wanted: number = parser.next().value;
  let parts: Uint8Array[] = [];
  let gathered = 0;
  let damaged = false;

  function push(chunk: Uint8Array): void {
    try {
      while (!damaged) {
        const taken = chunk.subarray(0, Math.abs(wanted) - gathered);
        chunk = chunk.subarray(taken.length);
        gathered += taken.length;
        if (wanted > 0) parts.push(new Uint8Array(taken));
        if (gathered < Math.abs(wanted)) return;
        wanted = parser.next(concatBytes(parts)).value;
        [parts, gathered] = [[], 0];
      }
    } catch (error) {
      // The wire reader throws plain errors for bytes that are not protobuf.
      if (error instanceof InputError) throw error;
      damaged = true;
    }
  }

  function finish(): ReturnType<Reader['finish']> {
    const builder = new ProfileBuilder();
    if (damaged) builder.warn('damaged-file', 'The report is damaged. Only the results before the damage were read.');
    else if (!report.betweenBlocks || gathered > 0)
      builder.warn('cut-short', 'The report is cut short. Only its whole results were read.');
    if (report.version !== TESTED_VERSION)
      builder.warn(
        'untested-version',
        `The report has format version ${report.version}; only ${TESTED_VERSION} was tested.`,
      );
    if (report.ranges > 0 && report.results.length === 0)
      throw new InputError(
        'it holds only results for whole ranges or graphs; profile with --replay-mode kernel and --graph-profiling node',
      );
    builder.warnOf(report.ranges, 'result', 'range-results', 'for a whole range or graph left out.');
    return ncuProfile(builder, report.results);
  }

  return { push, finish };
}
