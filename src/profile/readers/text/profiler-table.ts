// The table that PyTorch's profiler prints: print(prof.key_averages().table()). It is often pasted, so its spacing is not
// relied on. Ops and their kernels are both in it, each with the same time, so only one of the two kinds is read.
import { maxBy } from '../../../core/collections.ts';
import { percent } from '../../../core/format.ts';
import { InputError } from '../../../core/input-error.ts';
import { sumBy } from '../../../core/numbers.ts';
import { ProfileBuilder } from '../../builder.ts';
import type { KernelRecord } from '../../kernel-record.ts';
import type { Profile } from '../../profile.ts';
import { nanosecondsPer } from '../units.ts';
import { linesOf } from './ruled-table.ts';

interface Row {
  readonly name: string;
  readonly hostUs: number;
  readonly gpuUs: number;
  readonly calls: number;
}

const HEADER = /Name[\s|]+(?=Self CPU)/;
const COLUMN = /Self \w+ (?:total %|%|total|Mem)?|\w+ (?:total %|total|time avg|Mem)|(?:#|Number) of Calls/g;
const FIRST_CELL = /(?<=^|[\s|])[\d.]+%[\s|]/;
const CELL = /-?[\d.]+(?:%|[mun]?s| [KMGT]?[bB]\b)?|nan%?|NaN|N\/A|--/g;
const GPU_TOTAL = /Self (?:CUDA|GPU) time total: ([\d.]+[mu]?s)/;

/** The profiler also shows a range's span on the GPU, as if that were a kernel. */
const RANGE = /^ProfilerStep|^Optimizer\.|^nccl:|^## |^Torch-Compiled|^(Distributed|FullySharded)?DataParallel|^FSDP::/;
const LIKE_A_KERNEL = /^void |[<(]|kernel|gemm|^(triton|nvjet|sm\d+|cudnn|Cijk)_/i;
const TRANSFER = /^Mem(cpy|set)\b/;
/** The table rounds each time to three decimals. */
const ROUNDING = 1.005;
const WHOLE_SHARE = 0.9;

function microseconds(cell = ''): number {
  const [, amount, unit] = /^([\d.]+)(\w+)$/.exec(cell) ?? [];
  return (Number(amount) * nanosecondsPer(unit ?? '')) / 1000;
}

/** `lines` begin with the header. Null for a table without the GPU's own times. */
function rowsOf([header, ...lines]: readonly string[]): Row[] | null {
  const columns = (header!.slice(header!.search(HEADER)).match(COLUMN) ?? []).map((name) => name.trim());
  const at = (pattern: RegExp): number => columns.findIndex((name) => pattern.test(name));
  const [host, gpu, calls] = [at(/^CPU total$/), at(/^Self (CUDA|GPU)$/), at(/of Calls$/)];
  if (gpu < 0 || host < 0) return null;
  // A logger puts the same mark before every line.
  const markLength = /^.*[\]:](?=\s)/.exec(header!.slice(0, header!.search(HEADER)))?.[0].length ?? 0;
  return lines.flatMap((line) => {
    const start = line.search(FIRST_CELL);
    const cells = start > 0 ? (line.slice(start).match(CELL) ?? []) : [];
    const name = line.slice(markLength, Math.max(0, start)).replaceAll('|', '').trim();
    const row = {
      name,
      hostUs: microseconds(cells[host]),
      gpuUs: microseconds(cells[gpu]),
      calls: Number(cells[calls]),
    };
    return name && row.hostUs >= 0 && row.gpuUs >= 0 && Number.isInteger(row.calls) && row.calls > 0 ? row : [];
  });
}

const timeOf = (rows: readonly Row[]): number => sumBy(rows, ({ gpuUs }) => gpuUs);

/** Kernels, copies and memsets. */
function gpuRowsOf(rows: readonly Row[], totalUs: number): Row[] {
  const onHost = new Set(rows.flatMap(({ name, hostUs }) => (hostUs > 0 ? name : [])));
  const isPlain = ({ name }: Row): boolean => !LIKE_A_KERNEL.test(name) && !TRANSFER.test(name);
  // Inductor's kernels have an op of the same name.
  const isRange = (row: Row): boolean => RANGE.test(row.name) || (onHost.has(row.name) && isPlain(row));
  const kept = rows.filter((row) => row.hostUs === 0 && row.gpuUs > 0 && !isRange(row));
  // Where a range's own row on the host was cut off, only the total gives it away.
  let excessUs = timeOf(kept) - ROUNDING * totalUs;
  const ranges = new Set<Row>();
  for (const row of kept.filter(isPlain).sort((a, b) => b.gpuUs - a.gpuUs)) {
    if (!(excessUs > 0)) break;
    ranges.add(row);
    excessUs -= row.gpuUs;
  }
  return kept.filter((row) => !ranges.has(row));
}

export function readProfilerTable(text: string): Profile | null {
  if (!HEADER.test(text)) return null;
  const lines = linesOf(text);
  const starts = lines.flatMap((line, index) => (HEADER.test(line) ? index : []));
  const tables = starts.flatMap((start, index) => {
    const own = lines.slice(start, starts[index + 1]);
    const rows = rowsOf(own) ?? [];
    const totalUs = microseconds(GPU_TOTAL.exec(own.join('\n'))?.[1]);
    const onGpu = gpuRowsOf(rows, totalUs);
    const hasKernels = onGpu.some(({ name }) => !TRANSFER.test(name));
    const read = hasKernels ? onGpu : rows.filter(({ hostUs, gpuUs }) => hostUs > 0 && gpuUs > 0);
    return read.length > 0 ? { read, totalUs, hasKernels } : [];
  });
  // Scripts often print one profile twice, sorted in two ways.
  const table = maxBy(tables, ({ read }) => timeOf(read));
  if (!table)
    throw new InputError(
      'it is a table of the PyTorch profiler with no time on a GPU; record with ProfilerActivity.CUDA, and print it with sort_by="self_cuda_time_total"',
    );
  const records = table.read
    .filter(({ name }) => !TRANSFER.test(name))
    .map(
      ({ name, gpuUs, calls }): KernelRecord => ({
        name,
        device: 0,
        config: null,
        launches: calls,
        totalUs: gpuUs,
        counters: null,
        build: null,
      }),
    );
  const builder = new ProfileBuilder();
  const share = timeOf(table.read) / table.totalUs;
  if (!(share >= WHOLE_SHARE))
    builder.warn(
      'rows-left-out',
      `The table's ${table.hasKernels ? 'kernels' : 'ops, which stand in for their kernels,'} ${share >= 0 ? `hold ${percent(share)} of the GPU's time` : 'may not be all, since its total is missing'}. Print it with row_limit=-1 for the rest.`,
    );
  return builder.finish({ format: 'pytorch-table', records });
}
