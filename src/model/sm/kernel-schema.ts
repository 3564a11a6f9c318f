// Checks a kernel description: its fields first, then what would hang or could not be built.
import { z } from 'zod';
import { whole } from '../../core/format.ts';
import { InputError } from '../../core/input-error.ts';
import { validated } from '../../core/json-file.ts';
import { product, sumBy } from '../../core/numbers.ts';
import { MAX_GRID_SIZES, WARP_THREADS } from '../../hardware/architectures.ts';
import { warpsIn } from '../residency.ts';
import {
  type AccessStep,
  everyStep,
  type KernelDescription,
  MOST_STAGES,
  type PipelineStep,
  type PlacedStep,
  type Step,
  TENSOR_TYPE_BYTES,
  type TensorStep,
} from './kernel.ts';

const MAX_JSON_DEPTH = 32;
const MAX_STEPS = 500;
const MAX_TRIPS = 1e12;

const from = (least: number, most: number): z.ZodInt => z.int().min(least).max(most);
const rate = z.number().min(0).max(1).optional();
const valueName = z.string().min(1).max(40);
const operands = {
  count: from(1, 4096).optional().describe('Repeats it. The copies are independent unless `uses` holds `to`.'),
  uses: z.array(valueName).max(8).optional().describe('The values that it waits for.'),
  to: valueName.optional().describe('A name for its result.'),
};
const times = from(1, 1e9);

const body: z.ZodType<readonly Step[]> = z.lazy(() => z.array(step).max(MAX_STEPS));

const step = z.discriminatedUnion('op', [
  z.strictObject({
    op: z.enum(['fma', 'add', 'int', 'sfu']).describe('An fp32, integer or special-function instruction.'),
    ...operands,
  }),
  z.strictObject({
    op: z.enum(['mma', 'wgmma']).describe("One warp's product from registers, or four warps' from shared memory."),
    shape: z.tuple([from(8, 64), from(8, 256), from(4, 64)]).describe('[m, n, k]'),
    dtype: z.enum(Object.keys(TENSOR_TYPE_BYTES) as (keyof typeof TENSOR_TYPE_BYTES)[]),
    ...operands,
  }),
  z.strictObject({
    op: z.enum(['load', 'store']),
    space: z
      .enum(['global', 'shared', 'local', 'cluster'])
      .describe("`local` holds spills, and `cluster` is another block's shared memory."),
    bytesPerLane: z.literal([1, 2, 4, 8, 16]).optional().describe('By default 4.'),
    strideBytes: from(0, 2 ** 32)
      .optional()
      .describe('From one lane to the next. By default the lanes are contiguous.'),
    l1HitRate: rate.describe('By default 0.'),
    l2HitRate: rate.describe("A share of L1's misses. By default 0."),
    ...operands,
  }),
  z.strictObject({
    op: z.literal('barrier'),
    scope: z.enum(['block', 'cluster']).optional().describe('What it waits for. By default the block.'),
  }),
  z.strictObject({ op: z.literal('loop').describe('Each trip ends in a branch instruction.'), times, body }),
  z.strictObject({
    op: z.literal('branch'),
    by: z.enum(['lane', 'warp']).describe('Each arm takes `size` lanes of a warp, or `size` warps in a row.'),
    arms: z
      .array(z.strictObject({ size: from(1, WARP_THREADS), body }))
      .min(1)
      .max(WARP_THREADS),
  }),
  z.strictObject({
    op: z.literal('pipeline').describe('A loop whose operands are copied ahead. A kernel has at most one.'),
    times,
    stages: from(1, MOST_STAGES),
    producerWarps: from(0, 31).optional().describe('Warps that only copy. By default none.'),
    copies: z
      .array(
        z.strictObject({
          engine: z.enum(['cp.async', 'tma']),
          bytes: from(16, 2 ** 18),
          l2HitRate: rate.describe('By default 0.'),
          multicast: from(1, 16).optional().describe('The blocks of the cluster that get this copy. By default 1.'),
        }),
      )
      .min(1)
      .max(8)
      .describe("Each is one block's load for one stage."),
    body,
  }),
]);

export const kernelSchema = z.strictObject({
  $schema: z.string().optional(),
  formatVersion: z.literal(1).default(1),
  name: z.string().min(1).max(100),
  blocks: from(1, MAX_GRID_SIZES[0]!),
  threadsPerBlock: from(1, 2 ** 16),
  registersPerThread: from(1, 2 ** 16),
  sharedBytes: from(0, 2 ** 30).optional(),
  localBytesPerThread: from(0, 2 ** 19).optional(),
  clusterBlocks: from(1, 1024).optional(),
  body: body.describe(`What each warp runs: at most ${MAX_STEPS} steps in all.`),
});

const nestsDeeperThan = (value: unknown, levels: number): boolean =>
  typeof value === 'object' &&
  value !== null &&
  (levels === 0 || Object.values(value).some((inner) => nestsDeeperThan(inner, levels - 1)));

function accessProblem(access: AccessStep, kernel: KernelDescription): string | null {
  const { op, space, bytesPerLane = 4, strideBytes = bytesPerLane } = access;
  if (strideBytes % bytesPerLane) return `a stride of ${strideBytes} misaligns accesses of ${bytesPerLane} bytes`;
  if (space !== 'global' && (access.l1HitRate ?? access.l2HitRate) !== undefined)
    return 'only global accesses take hit rates';
  if (op === 'store' && access.l1HitRate !== undefined) return 'stores write through L1, so they take no l1HitRate';
  if (op === 'store' && access.to !== undefined) return 'a store has no result to name';
  if (space === 'local' && !kernel.localBytesPerThread) return 'a local access needs localBytesPerThread';
  if (space === 'cluster' && (kernel.clusterBlocks ?? 1) < 2)
    return 'a cluster access needs clusterBlocks of 2 or more';
  if ((space === 'shared' || space === 'cluster') && !kernel.sharedBytes) return `a ${space} access needs sharedBytes`;
  return null;
}

function pipelineProblem(
  { stages, copies, producerWarps = 0 }: PipelineStep,
  kernel: KernelDescription,
): string | null {
  const ringBytes = stages * sumBy(copies, ({ bytes }) => bytes);
  if (ringBytes > (kernel.sharedBytes ?? 0))
    return `its stages take ${whole(ringBytes)} bytes, but sharedBytes is ${whole(kernel.sharedBytes ?? 0)}`;
  if (producerWarps >= warpsIn(kernel.threadsPerBlock)) return 'producerWarps leaves no warp to run the body';
  for (const { engine, multicast = 1 } of copies) {
    if (multicast > 1 && engine !== 'tma') return 'only tma can multicast';
    if (multicast > (kernel.clusterBlocks ?? 1)) return `a multicast to ${multicast} needs as many clusterBlocks`;
  }
  return null;
}

function wgmmaProblem({ shape: [rows] }: TensorStep, { threadsPerBlock }: KernelDescription): string | null {
  if (rows !== 64) return `wgmma has 64 rows, not ${rows}`;
  return threadsPerBlock < 4 * WARP_THREADS ? 'wgmma needs a block of at least four warps' : null;
}

function stepProblem({ step, within }: PlacedStep, kernel: KernelDescription): string | null {
  const someWarpsSkip = within.some(
    (outer) => outer.op === 'branch' || (outer.op === 'pipeline' && outer.producerWarps),
  );
  if (product([...within, step].map((each) => ('times' in each ? each.times : 1))) > MAX_TRIPS)
    return `with the loops around it, it runs over ${whole(MAX_TRIPS)} times`;
  switch (step.op) {
    case 'load':
    case 'store':
      return accessProblem(step, kernel);
    case 'barrier':
      return someWarpsSkip ? 'a barrier that only some threads reach would hang' : null;
    case 'pipeline':
      return someWarpsSkip ? 'a pipeline that only some threads reach would hang' : pipelineProblem(step, kernel);
    case 'branch': {
      const lanes = sumBy(step.arms, ({ size }) => size);
      const around = within.find((outer) => outer.op === 'branch' && outer.by === step.by);
      if (around) return `a branch by ${step.by} cannot lie in another; give the outer one more arms`;
      return step.by === 'lane' && lanes > WARP_THREADS ? `its arms take ${lanes} lanes of ${WARP_THREADS}` : null;
    }
    case 'mma':
    case 'wgmma':
      if (within.some((outer) => outer.op === 'branch' && outer.by === 'lane')) return `${step.op} needs all 32 lanes`;
      return step.op === 'wgmma' ? wgmmaProblem(step, kernel) : null;
    default:
      return null;
  }
}

export function checkedKernel(description: unknown): KernelDescription {
  if (nestsDeeperThan(description, MAX_JSON_DEPTH)) throw new InputError('its steps are nested too deeply');
  const kernel = validated(kernelSchema, description);
  const placed = [...everyStep(kernel.body)];
  if (placed.length === 0 || placed.length > MAX_STEPS)
    throw new InputError(`body: a kernel has 1 to ${MAX_STEPS} steps, not ${whole(placed.length)}`);
  if (placed.filter(({ step }) => step.op === 'pipeline').length > 1)
    throw new InputError('body: a kernel has at most one pipeline');
  const results = new Set(placed.map(({ step }) => ('to' in step ? step.to : undefined)));
  for (const each of placed) {
    const unknown = 'uses' in each.step ? each.step.uses?.find((name) => !results.has(name)) : undefined;
    const problem = unknown ? `it uses "${unknown}", which is no step's "to"` : stepProblem(each, kernel);
    if (problem) throw new InputError(`${each.path}: ${problem}`);
  }
  return kernel;
}
