// Transformers' generate launches hundreds of small kernels for each token, and waits for the card before the next.
// A token needs every weight once, so its floor is the weights' bytes over the memory's bandwidth.

import { groupBy } from '../../../core/collections.ts';
import { byteSize, digits, duration, whole } from '../../../core/format.ts';
import { median, product, sumBy } from '../../../core/numbers.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { INPUT_BYTES } from '../../../model/gemm/problem.ts';
import { isHalf, storedBytes } from '../../../model/ops/tensor.ts';
import { transferUs } from '../../../model/roofline.ts';
import { tensorsOf } from '../../memory/op-tensors.ts';
import { Change } from '../../replay/change.ts';
import {
  countPerStep,
  gpuUsOf,
  hostSpanOf,
  isWithin,
  meanPerStep,
  type OpRun,
  type Span,
  taggedSpans,
  type Weighted,
  workOf,
} from '../../replay/workload.ts';
import { lastIndexAtOrBefore } from '../../steps/launch-time.ts';
import { type Fix, type FixContext, type Found, isAmd } from '../fix.ts';
import { isEager, mayBeGenerate } from '../patterns/step-style.ts';

/** The ops from one choice of tokens to the next. */
interface Pass extends Span, Weighted {
  readonly ops: readonly OpRun[];
}

interface Facts extends Found {
  readonly passes: readonly Pass[];
  /** Passes over prompts so short that they are replayed as graphs. */
  readonly prompts: readonly Pass[];
  /** Whether the token kernel would run them. Otherwise each becomes a graph. */
  readonly isOneKernel: boolean;
}

/** Without shapes, a prompt's pass is told from a token's by taking this many times as long. */
const PROMPT_RATIO = 1.5;
const MOST_GRAPHED_PROMPT_TOKENS = 1024;
const LARGEST_KERNEL_BATCH = 64;
const PRODUCTS_PER_LAYER = 7;
// Of the token kernel on an H100 (docs/decoding.md): its share of the memory's peak, and what a layer's waits add.
const KERNEL = { bandwidthShare: 0.9, layerUs: 8 };
const HOST_US_PER_TOKEN = 150;

const productsOf = ({ ops }: Pass): OpRun[] =>
  ops.filter(({ work }) => work.some((item) => item.traits.kind === 'gemm'));
const looksUpTokens = (op: OpRun): boolean => op.tags.has('embeds') || isWithin(op, 'embeds');

function passesIn(ops: readonly OpRun[]): Pass[] {
  const passes: Pass[] = [];
  let open: OpRun[] = [];
  for (const op of ops) {
    open.push(op);
    if (!(op.tags.has('picksToken') || isWithin(op, 'picksToken')) || !open.some(looksUpTokens)) continue;
    passes.push({ ...hostSpanOf(open), ops: open, weight: op.weight });
    open = [];
  }
  return passes;
}

function passAt(passes: readonly Pass[], timeUs: number): Pass | undefined {
  const pass = passes[lastIndexAtOrBefore(passes.length, (at) => passes[at]!.startUs, timeUs)];
  return pass && timeUs <= pass.endUs ? pass : undefined;
}

function sortedPasses(context: FixContext): Pick<Facts, 'passes' | 'prompts'> {
  const all = [...groupBy(context.ops, ({ step }) => step).values()].flatMap(passesIn);
  const lookups = taggedSpans(context, 'embeds');
  const idSizes = new Map(
    lookups.toReversed().map(({ row, startUs }) => [passAt(all, startUs), tensorsOf(context.trace, row)[1]?.dims]),
  );
  const usualUs = median(all.map(({ ops }) => gpuUsOf(workOf(ops))));
  const isOfToken = (pass: Pass): boolean =>
    idSizes.get(pass) ? idSizes.get(pass)!.at(-1) === 1 : gpuUsOf(workOf(pass.ops)) < PROMPT_RATIO * usualUs;
  const isShort = (pass: Pass): boolean => product(idSizes.get(pass) ?? [Infinity]) < MOST_GRAPHED_PROMPT_TOKENS;
  return { passes: all.filter(isOfToken), prompts: all.filter((pass) => !isOfToken(pass) && isShort(pass)) };
}

/** A layer of the Llama family has one SiLU to seven products, and its norms are written out. */
function fitsKernel(pass: Pass, context: FixContext): boolean {
  const count = (name: string): number => pass.ops.filter((op) => op.name === name).length;
  const products = productsOf(pass).filter(({ tags }) => !tags.has('batchedProduct'));
  const isSmall = ({ cost }: OpRun): boolean =>
    !cost?.gemm || (isHalf(cost.gemm.dtype) && cost.gemm.m <= LARGEST_KERNEL_BATCH);
  const isLlama = products.length === PRODUCTS_PER_LAYER * count('aten::silu') + 1 && count('aten::rsqrt') > 0;
  return isLlama && products.every(isSmall) && !isAmd(context) && Math.floor(context.computeCapability ?? 0) === 9;
}

/** Null where no shapes were recorded. */
function weightBytes(pass: Pass): number | null {
  const gemms = pass.ops.flatMap(({ cost }) => (cost?.gemm?.batch === 1 ? cost.gemm : []));
  return sumBy(gemms, ({ n, k, dtype }) => n * k * INPUT_BYTES[dtype]) || null;
}

function kernelUs(pass: Pass, gpu: Gpu | null): number {
  const [bytes, products] = [weightBytes(pass), productsOf(pass)];
  if (!bytes || !gpu) return gpuUsOf(workOf(products));
  const cacheBytes = sumBy(pass.ops, ({ cost }) => (cost?.attention ? sumBy(cost.reads.slice(1, 3), storedBytes) : 0));
  const streamingUs = transferUs(bytes + cacheBytes, KERNEL.bandwidthShare * gpu.memoryGbPerSecond);
  return streamingUs + (KERNEL.layerUs * products.length) / PRODUCTS_PER_LAYER;
}

function floorText(passes: readonly Pass[], { gpu }: FixContext): string {
  const bytes = weightBytes(passes[0]!);
  if (!bytes) return "Record with record_shapes=True for a token's floor.";
  if (!gpu) return `A token must read ${byteSize(bytes)} of weights.`;
  return `Its floor is ${duration(transferUs(bytes, gpu.memoryGbPerSecond))}: ${byteSize(bytes)} of weights at ${digits(gpu.memoryGbPerSecond)} GB/s.`;
}

export const decodeLoop: Fix<Facts> = {
  id: 'decode-loop',
  detect(context) {
    if (!isEager(context) || !mayBeGenerate(context)) return null;
    const { passes, prompts } = sortedPasses(context);
    if (passes.length === 0) return null;
    const isOneKernel = passes.every((pass) => fitsKernel(pass, context));
    return { passes, prompts, isOneKernel, touched: passes.flatMap(({ ops }) => workOf(ops)) };
  },
  change({ passes, prompts, isOneKernel }, { gpu, calls }) {
    const change = new Change();
    for (const pass of [...passes, ...prompts]) {
      change.cutHost(pass, HOST_US_PER_TOKEN);
      for (const item of workOf(pass.ops)) change.graphed.add(item);
    }
    for (const pass of isOneKernel ? passes : []) change.fuse(workOf(pass.ops), kernelUs(pass, gpu));
    for (const call of calls) if (passAt(passes, call.startUs)) change.unblocked.add(call);
    return change;
  },
  spreads: ({ isOneKernel }) => ({ newTimeSpread: isOneKernel ? 0.2 : 0.3, savingSpread: 0.05 }),
  action: () => ({ kind: 'decode-loop' }),
  word({ passes, isOneKernel, touched }, context) {
    const tokens = countPerStep(passes);
    const busyUs = meanPerStep(passes, ({ ops }) => gpuUsOf(workOf(ops))) / tokens;
    return {
      title: `Decode each token with one ${isOneKernel ? 'kernel' : 'graph'}, and choose it on the GPU`,
      evidence: `A token takes ${whole(countPerStep(touched) / tokens)} launches and ${duration(busyUs)} of GPU time. ${floorText(passes, context)}`,
    };
  },
  recipes: () => ({
    pytorch: {
      code: ['import speedups  # from: warpsight optimize --make decode-loop -- python your_script.py'],
      catch:
        "It is for Transformers' generate, greedy or sampling, which stays unedited. Rounding differs slightly. A model with hooks runs as before.",
    },
  }),
};
