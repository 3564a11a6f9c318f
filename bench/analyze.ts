// The speed and memory of `analyze`, as ratios within one run. It exits with 1 where a limit is passed.
// It takes a few minutes and 4 GB of disk.
import { createReadStream, createWriteStream, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { createGzip, gunzipSync } from 'node:zlib';
import { costOf, inTurn, report } from './cost.ts';
import { EXAMPLE, largeTrace, scratch } from './large-trace.ts';

const SMALL_EVENTS = 2000;

const analyze = (path: string): string[] => ['dist/cli.js', 'analyze', path, '--json'];

async function gzipped(path: string): Promise<string> {
  await pipeline(createReadStream(path), createGzip({ level: 1, chunkSize: 2 ** 20 }), createWriteStream(`${path}.gz`));
  return `${path}.gz`;
}

const example: { traceEvents: { ts: number }[] } = JSON.parse(gunzipSync(readFileSync(EXAMPLE)).toString());
const small = join(scratch, 'small.json');
writeFileSync(
  small,
  JSON.stringify({
    ...example,
    traceEvents: example.traceEvents.toSorted((a, b) => a.ts - b.ts).slice(0, SMALL_EVENTS),
  }),
);
const [startUp, quick] = inTurn(9, [['-e', ''], analyze(small)]);
report("A small trace, over three of Node's start-ups plus 150 ms", quick!.ms / (3 * startUp!.ms + 150), 1);

const [large, huge] = [largeTrace(300), largeTrace(3000)];
const [parse, plain, packed] = inTurn(3, [
  ['-e', 'JSON.parse(fs.readFileSync(process.argv[1], "utf8"))', large],
  analyze(large),
  analyze(await gzipped(large)),
]);
report('300 MB, over JSON.parse', plain!.ms / parse!.ms, 0.6);
report('300 MB gzipped, over JSON.parse', packed!.ms / parse!.ms, 0.8);
report('300 MB, peak MB', plain!.peakMb, 300);
for (const [what, path] of [
  ['3 GB', huge],
  ['3 GB gzipped', await gzipped(huge)],
] as const) {
  const { ms, peakMb } = costOf(analyze(path));
  report(`${what}, over plain 300 MB`, ms / plain!.ms, 12);
  report(`${what}, peak MB`, peakMb, 1200);
}
