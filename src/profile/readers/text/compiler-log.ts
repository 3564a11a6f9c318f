// What `ptxas -v` and `cuobjdump -res-usage` print, anywhere in a build's output. Every field is optional.
import { getOrCreate } from '../../../core/collections.ts';
import { InputError } from '../../../core/input-error.ts';
import { ProfileBuilder } from '../../builder.ts';
import type { BuildFacts } from '../../kernel-record.ts';
import type { Profile } from '../../profile.ts';
import type { ByteSource } from '../reader.ts';
import { linesOf } from './ruled-table.ts';

type Entry = { name: string } & { -readonly [Field in keyof BuildFacts]: BuildFacts[Field] };

const newEntry = (name: string, target: string | null): Entry => ({
  name,
  target,
  registersPerThread: null,
  staticSharedBytes: null,
  barriers: null,
  stackBytes: null,
  spillBytes: null,
});

function countIn(line: string, pattern: RegExp): number | null {
  const digits = pattern.exec(line)?.[1];
  return digits !== undefined && digits.length < 10 ? Number(digits) : null;
}

function spillsIn(line: string): number | null {
  const [stores, loads] = [countIn(line, /(\d+) bytes spill stores/), countIn(line, /(\d+) bytes spill loads/)];
  return stores === null && loads === null ? null : (stores ?? 0) + (loads ?? 0);
}

function ptxasEntries(lines: readonly string[]): Entry[] {
  const entries: Entry[] = [];
  const warned = new Map<string, number | null>();
  let kernel: Entry | undefined;
  let described: Entry | undefined;
  for (const line of lines) {
    const [, name, target] = /Compiling entry function ['‘](.+?)['’] for ['‘](sm_\w+)/.exec(line) ?? [];
    const properties = /Function properties for (.+?)\s*$/.exec(line)?.[1];
    const spilling = /spilled to local memory in function '(.+?)'/.exec(line)?.[1];
    if (name) {
      kernel = newEntry(name, target!);
      entries.push(kernel);
    } else if (properties) {
      // Functions that kernels call have properties too, but no "Used" line.
      described = properties === kernel?.name ? kernel : newEntry(properties, kernel?.target ?? null);
      if (described !== kernel) entries.push(described);
    } else if (spilling) warned.set(spilling, spillsIn(line));
    else if (described && /bytes (stack frame|spill)/.test(line))
      Object.assign(described, { stackBytes: countIn(line, /(\d+) bytes stack frame/), spillBytes: spillsIn(line) });
    else if (kernel && /: Used \d+ registers/.test(line))
      Object.assign(kernel, {
        registersPerThread: countIn(line, /(\d+) registers/),
        barriers: countIn(line, /(\d+) barriers/),
        staticSharedBytes: countIn(line, /(\d+) bytes smem/) ?? 0,
      });
  }
  const names = new Set(entries.map((entry) => entry.name));
  const onlyWarned = [...warned]
    .filter(([name]) => !names.has(name))
    .map(([name, spillBytes]) => ({ ...newEntry(name, null), spillBytes }));
  return [...entries, ...onlyWarned].filter((entry) => entry.registersPerThread !== null || entry.spillBytes);
}

const RESERVED_SHARED_BYTES = 1024;

function cuobjdumpEntries(lines: readonly string[]): Entry[] {
  let target: string | null = null;
  return lines.flatMap((line, index) => {
    target = /^\s*arch = (sm_\w+)/.exec(line)?.[1] ?? target;
    const name = /^\s*Function (.+):\s*$/.exec(line)?.[1];
    const usage = lines[index + 1] ?? '';
    if (!name || !usage.includes('REG:')) return [];
    const [shared, stackBytes] = [countIn(usage, /SHARED:(\d+)/), countIn(usage, /STACK:(\d+)/)];
    // From sm_90 on, the figure includes what the system reserves.
    const reserved =
      Number.parseInt(target?.slice('sm_'.length) ?? '0', 10) >= 90 && shared! >= RESERVED_SHARED_BYTES
        ? RESERVED_SHARED_BYTES
        : 0;
    return {
      ...newEntry(name, target),
      registersPerThread: countIn(usage, /REG:(\d+)/),
      staticSharedBytes: shared === null ? null : shared - reserved,
      stackBytes,
      // Spills go on the stack, so only an empty one rules them out.
      spillBytes: stackBytes === 0 ? 0 : null,
    };
  });
}

export async function readCompilerLog(text: string, source: ByteSource): Promise<Profile | null> {
  if (!/ptxas (info|warning)\s*:|Resource usage:|\bREG:\d+/.test(text)) return null;
  const lines = linesOf(text);
  // A template is compiled once for each file that uses it.
  const distinct = new Map<string, Entry>();
  for (const entry of [...ptxasEntries(lines), ...cuobjdumpEntries(lines)])
    getOrCreate(distinct, `${entry.name} ${entry.target} ${entry.registersPerThread} ${entry.stackBytes}`, () => entry);
  if (distinct.size === 0)
    throw new InputError("it is a compiler's output, but names no kernel; compile with -Xptxas -v");
  const demangle = await source.demangler();
  const records = [...distinct.values()].map(({ name, ...build }) => ({
    name: demangle(name),
    device: 0,
    config: null,
    launches: 0,
    totalUs: null,
    counters: null,
    build,
  }));
  const builder = new ProfileBuilder();
  const started = lines.filter((line) => line.includes('Compiling entry function')).length;
  builder.warnOf(
    started - lines.filter((line) => /: Used \d+ registers/.test(line)).length,
    'kernel',
    'cut-short',
    'with no resource line: the log may be cut short.',
  );
  return builder.finish({ format: 'compiler-log', vendor: 'nvidia', records });
}
