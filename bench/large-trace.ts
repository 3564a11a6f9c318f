// Large inputs for the benchmarks: the bundled step, run again and again, in the profiler's own layout.
import { appendFileSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';

export const EXAMPLE = 'examples/llama-1b-train.json.gz';
const STEP_PERIOD_US = 250_000;
const IDS_PER_STEP = 100_000;

export const scratch = mkdtempSync(join(tmpdir(), 'warpsight-bench-'));
process.on('exit', () => rmSync(scratch, { recursive: true }));

export function largeTrace(megabytes: number): string {
  const [, head, events, tail] = /^(.*?"traceEvents": \[)(.*\})(\s*\].*)$/s.exec(
    gunzipSync(readFileSync(EXAMPLE)).toString(),
  )!;
  const path = join(scratch, `${megabytes}.json`);
  writeFileSync(path, head!);
  for (let step = 0; step * events!.length < megabytes * 1e6; step++) {
    const later = events!
      .replace(/(?<="ts": )\d+/g, (us) => String(Number(us) + step * STEP_PERIOD_US))
      .replace(/(?<="(?:External id|correlation|Sequence number)": |ProfilerStep#)\d+/g, (id) =>
        String(Number(id) + step * IDS_PER_STEP),
      );
    appendFileSync(path, step === 0 ? later : `,${later}`);
  }
  appendFileSync(path, tail!);
  return path;
}
