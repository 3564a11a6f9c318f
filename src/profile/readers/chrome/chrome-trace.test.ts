import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { bf16, readText, TraceBuilder } from '../../../../test/support/trace-builder.ts';
import { Field } from './fields.ts';
import { TraceScanner } from './scanner.ts';

function scan(text, chunkBytes) {
  const events = [];
  const scanner = new TraceScanner((fields) =>
    events.push([fields.text(Field.name), fields.number(Field.duration), fields.number(Field.correlation)]),
  );
  const bytes = Buffer.from(text);
  for (let start = 0; start < bytes.length; start += chunkBytes)
    scanner.push(bytes.subarray(start, start + chunkBytes));
  return { ...scanner.finish(), events };
}

test('reads valid JSON as JSON.parse does, wherever the chunks are cut', () => {
  const awkward = fc.oneof(
    fc.string({ unit: 'grapheme' }),
    fc.string({ unit: fc.constantFrom(...'"\\{}[],: \n', '"ph":') }),
  );
  const event = fc.record({
    ph: fc.constant('X'),
    other: fc.jsonValue({ maxDepth: 3 }),
    name: awkward,
    dur: fc.nat().map((value) => value / 8),
    args: fc.record({ nested: fc.record({ correlation: fc.nat(), name: awkward }), correlation: fc.maxSafeInteger() }),
  });
  fc.assert(
    fc.property(fc.array(event), fc.integer({ min: 1, max: 200 }), fc.nat(2), (traceEvents, chunkBytes, indent) => {
      const text = JSON.stringify({ before: [1], traceEvents, after: {} }, null, indent);
      const expected = JSON.parse(text).traceEvents.map(({ name, dur, args }) => [name, dur, args.correlation]);
      expect(scan(text, chunkBytes)).toMatchObject({ events: expected, cutShort: false, lostEvents: 0 });
    }),
    { seed: 3, numRuns: 300 },
  );
});

test('a flow is passed over whatever it holds, and the event after it is read', () => {
  const text = fc.string({ unit: fc.constantFrom(...'"\\{}y, \n') });
  const flow = fc.record({
    ph: fc.constantFrom('s', 'f'),
    name: text,
    args: fc.option(fc.record({ name: text }), { nil: undefined, freq: 2 }),
  });
  fc.assert(
    fc.property(flow, fc.integer({ min: 1, max: 200 }), fc.nat(2), (event, chunkBytes, indent) => {
      const traceEvents = [event, { ph: 'X', name: 'next', dur: 2, args: { correlation: 3 } }];
      const { events, ...summary } = scan(JSON.stringify({ traceEvents }, null, indent), chunkBytes);
      expect([events.length, events[1]]).toEqual([2, ['next', 2, 3]]);
      expect(summary).toMatchObject({ lostEvents: 0, salvagedEvents: 0 });
    }),
    { seed: 3, numRuns: 300 },
  );
});

test('an unescaped name costs no event', () => {
  const raw = fc.string({ unit: fc.constantFrom(...'"\\{}[],: \n\u0001ab'), maxLength: 12 });
  fc.assert(
    fc.property(raw, fc.integer({ min: 1, max: 300 }), (name, chunkBytes) => {
      const event = (text, id) =>
        `{\n "ph": "X", "name": "${text}", "pid": 1, "dur": ${id},\n "args": {"correlation": ${id}}\n}`;
      const { events } = scan(
        `{"traceEvents": [${event(name, 1)},\n${event('k', 2)},\n${event(name, 3)}\n], "traceName": "t"}`,
        chunkBytes,
      );
      expect(events.map(([, duration, correlation]) => [duration, correlation])).toEqual([
        [1, 1],
        [2, 2],
        [3, 3],
      ]);
    }),
    { seed: 4, numRuns: 1500 },
  );
});

const clean = new TraceBuilder()
  .step((trace) => trace.run('aten::mm', [bf16(8, 16), bf16(16, 32)], 'first', 10).kernel('second', 20.5))
  .text();
const kernelsOf = ({ gpuEvents, strings }) =>
  [...gpuEvents.name].map((name, row) => [strings[name], gpuEvents.durationUs[row]]);
const BOTH = [
  ['first', 10],
  ['second', 20.5],
];

describe('damage', () => {
  test.each([
    ['a bare word', clean.replaceAll('"stream": 7', '"queued": N/A, "stream": 7')],
    ['a missing value', clean.replaceAll('"stream": 7', '"queued": , "stream": 7')],
    ['a missing comma', clean.replaceAll('"stream": 7,', '"stream": 7')],
    ['numbers as strings', clean.replace(/"(dur|ts)": ([\d.]+)/g, '"$1": "$2"')],
    ['quotes in an argument', clean.replaceAll('"stream": 7', '"note": "say "hi", ok}", "stream": 7')],
    ['quotes in a list', clean.replace('"c10::BFloat16"', '"a"b"')],
    ['quotes in the header', clean.replace('{', '{"cmd": "run "x" C:\\",')],
    ['a byte-order mark and CRLF', `\ufeff${clean.replaceAll('\n', '\r\n')}`],
    ['UTF-16', Buffer.from(`\ufeff${clean}`, 'utf16le')],
    ['bytes that are not UTF-8', Buffer.from(clean.replace('aten::mm', 'caf\u00e9'), 'latin1')],
  ])('%s loses no kernel', async (damage, text) => {
    const profile = await readText(text, 7);
    expect(kernelsOf(profile)).toEqual(BOTH);
    expect([profile.launchConfigs[0].grid, profile.devices[0].smCount]).toEqual([[4096, 1, 1], 132]);
    const breaksStrings = /^quotes in (an argument|a list)|^a missing comma/.test(damage);
    expect(profile.warnings.map(({ code }) => code)).toEqual(breaksStrings ? ['salvaged-events'] : []);
  });

  test('a file cut at any byte is refused, or warns and keeps only whole events', async () => {
    for (let length = 0; length < clean.lastIndexOf(']'); length++) {
      const profile = await readText(clean.slice(0, length)).catch(
        (error) => expect(error.name).toBe('InputError') && null,
      );
      if (!profile) continue;
      expect(profile.warnings.map(({ code }) => code)).toContain('cut-short');
      expect(kernelsOf(profile)).toEqual(BOTH.slice(0, profile.gpuEvents.count));
    }
  });

  test('a kernel with no timestamp is left out and counted', async () => {
    const profile = await readText(clean.replace(/("first",[^}]*?"ts": )\d+/, '$10'));
    expect([kernelsOf(profile), profile.warnings]).toEqual([
      [BOTH[1]],
      [{ code: 'no-timestamp', message: expect.stringMatching(/^1 GPU event/) }],
    ]);
  });

  test.each([
    ['', /empty/],
    ['{"epochs": 3}', /not a profile/],
    [`{"traceEvents": [{"args": ${'['.repeat(1e5)}`, /before its first whole event/],
    ['hello', /not a PyTorch/],
  ])('refuses what is no trace (%#)', (text, cause) => expect(readText(text)).rejects.toThrow(cause));
});

test('fractions of an epoch time survive', async () => {
  const kernel = (ts) => `{"ph":"X","cat":"kernel","name":"k","ts":${ts},"dur":1}`;
  const { gpuEvents } = await readText(`[${kernel('1712345678901234.001')},${kernel('1712345678901236.126')}]`);
  expect(gpuEvents.startUs[1] - gpuEvents.startUs[0]).toBeCloseTo(2.125, 9);
});

test('kernels find their ops in any event order, and by op id where the launch is missing', async () => {
  const trace = new TraceBuilder().op('outer', null, (t) => t.run('inner', null, 'a', 1).kernel('b', 1));
  trace.events.push({ ph: 'X', cat: 'kernel', name: 'c', ts: 2e6, dur: 1, args: { correlation: 5, 'External id': 1 } });
  trace.events.reverse();
  const { gpuEvents, hostEvents, strings } = await readText(trace.text());
  expect([...gpuEvents.op].map((op) => strings[hostEvents.name[op]])).toEqual(['outer', 'outer', 'inner']);
});

test.each([2 ** 20, 2 ** 26])('an event beyond the limit is refused, in chunks of %i bytes', (chunkBytes) =>
  expect(readText(new TraceBuilder().kernel('x'.repeat(33 * 2 ** 20), 5).text(), chunkBytes)).rejects.toThrow(
    'within 32 MiB',
  ),
);
