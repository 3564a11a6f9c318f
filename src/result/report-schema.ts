// The report's one definition: its types, its JSON Schema and the check on saved reports all come from here.
// A new field also gets a line in upgrade.ts, so that saved reports still open.
// Only types are imported from it on the way to a report, so that zod is not loaded.

import { z } from 'zod';
import type { WarningCode } from '../core/warnings.ts';
import { NUMBER_TYPES } from '../hardware/gpu.ts';
import { GEMM_TYPES, LAYOUTS } from '../model/gemm/problem.ts';
import type { Launch } from '../model/launch.ts';
import { OCCUPANCY_VERDICTS } from '../model/occupancy-verdict.ts';
import { OP_KINDS } from '../model/ops/op.ts';
import { LIMITERS } from '../model/residency.ts';
import { PROFILE_FORMATS } from '../profile/profile.ts';
import { graphsSchema } from './graphs-schema.ts';
import {
  collectiveLabelSchema,
  jobPartsSchema,
  jobPathSchema,
  jobTimelineSchema,
  skeletonSchema,
} from './job-schema.ts';
import { lineSchema, listingSchema } from './lines-schema.ts';
import { memorySchema, moduleSchema, notRecordedSchema, phasesSchema } from './model-schema.ts';
import { criticalPathSchema } from './path-schema.ts';
import { servingSchema } from './serving-schema.ts';

const figure = (meaning?: string) => (meaning ? z.number().nullable().describe(meaning) : z.number().nullable());
const text = (meaning: string) => z.string().nullable().describe(meaning);
const sizes = z.array(z.number()).readonly();
const kind = z.enum([...OP_KINDS, 'communication', 'other']);

const productSchema = z.object({
  m: z.number(),
  n: z.number(),
  k: z.number(),
  batch: z.number(),
  dtype: z.enum(GEMM_TYPES),
  layout: z.enum(LAYOUTS),
});

const launchSchema: z.ZodType<Launch> = z.object({
  grid: sizes.nullable(),
  block: sizes,
  registersPerThread: z.number(),
  sharedBytes: z.number(),
  blocksPerSm: figure('The grid over the SM count: work, not residency.'),
  warpsPerSm: figure("The grid's warps over the SM count."),
  smEfficiency: figure('The share of SMs that get a block.'),
  idleSms: figure(),
  waves: figure(),
  lastWaveCost: z
    .object({ low: z.number(), high: z.number() })
    .nullable()
    .describe('Share of the time lost to the last wave.'),
  residentBlocks: z.number().describe('Blocks on one SM at a time; 0 where the launch cannot run.'),
  residentWarps: z.number(),
  occupancy: z.number().describe("Theoretical: resident warps over the SM's limit."),
  limiters: z.array(z.enum(LIMITERS)),
  blockLimits: z.record(z.enum(LIMITERS), figure()),
  carveoutBytes: z.number(),
  maxCooperativeBlocks: z.number(),
  clusters: z.object({ blocksEach: z.number(), estimatedActive: z.number() }).nullable(),
  oneMoreBlock: z.object({ registersPerThread: figure(), sharedBytes: figure(), threadsPerBlock: figure() }),
  cannotLaunch: z.string().nullable(),
});

const countersSchema = z.object({
  meanUs: z.number().describe('One launch under Nsight Compute.'),
  detailed: z.boolean().describe('Whether the metrics that a verdict needs were all collected.'),
  missingSections: z.array(z.string()).describe('Those that were not, as `ncu --section` names them.'),
  busy: z
    .object({ sm: figure(), issue: figure(), tensor: figure(), l1: figure(), l2: figure(), memory: figure() })
    .describe("Shares of each unit's peak."),
  bytes: z
    .object({ l1: figure('Global and local accesses.'), l2: figure(), memory: figure() })
    .describe('Traffic of one launch.'),
  hitRates: z.object({ l1: figure(), l2: figure() }),
  flops: figure('fp32 and tensor arithmetic of one launch.'),
  achievedOccupancy: figure(),
  stalls: z.array(z.object({ reason: z.string(), share: z.number() })),
  nextExperiment: z.string(),
  nextCeiling: text('What bounds the saving.'),
});

const buildSchema = z.object({
  target: text('Such as sm_90a.'),
  registersPerThread: figure(),
  staticSharedBytes: figure(),
  barriers: figure(),
  stackBytes: figure(),
  spillBytes: figure('Spill stores plus loads.'),
  occupancyByBlockSize: z.array(z.object({ threads: z.number(), residentBlocks: z.number(), occupancy: z.number() })),
});

export const kernelSchema = z
  .object({
    name: z.string(),
    shortName: z.string(),
    kind,
    device: z.number(),
    op: text('The innermost op or annotation that launched it.'),
    shapes: text("The op's tensor inputs."),
    product: productSchema.nullable().describe("The op's matrix product, as `gemm plan` takes it."),
    sources: z.array(z.string()).describe('Where it is launched from, the costliest first.'),
    launches: z.number(),
    totalUs: figure('Over the whole file, as recorded.'),
    launchesPerStep: figure(),
    perStepUs: figure(),
    floorUs: figure("A bound on totalUs. An op's floor is shared among its kernels by their time."),
    noFloorReason: z.string().nullable(),
    savingUs: figure('What its best single change takes off totalUs.'),
    tflopPerSecond: figure("The op's arithmetic over the time of all the op's kernels."),
    gbPerSecond: figure("The op's least traffic over the time of all the op's kernels."),
    numberType: z.enum(NUMBER_TYPES).nullable(),
    tensorCores: z.boolean().nullable(),
    grid: sizes.nullable(),
    block: sizes.nullable(),
    registersPerThread: figure(),
    sharedBytes: figure(),
    launch: launchSchema.nullable(),
    bottleneck: z.enum([
      'compute',
      'memory-bandwidth',
      'cache-bandwidth',
      'latency',
      'launch-overhead',
      'small-grid',
      'tail-wave',
      'uncoalesced',
      'bank-conflicts',
      'divergence',
      'spills',
      'atomics',
      'fp64',
      'instruction-issue',
      'layout-conversion',
      'depthwise',
      'unaligned',
      'thin-product',
      'no-tensor-cores',
      'indexed-access',
      'random-numbers',
      'several-passes',
      'strided',
      'unvectorized',
      'short-rows',
      'communication',
      'unknown',
    ]),
    bottleneckReason: z.string(),
    occupancyVerdict: z.enum(OCCUPANCY_VERDICTS).describe('What raising occupancy would do.'),
    occupancyReason: z.string(),
    cublas: z
      .object({
        product: productSchema,
        isGuessed: z.boolean().describe('Whether the product is only a cube of as much arithmetic.'),
        us: z.number(),
      })
      .nullable()
      .describe("For someone's own matrix product: what cuBLAS is predicted to take for one launch."),
    counters: countersSchema.nullable(),
    build: buildSchema.nullable().describe('From a compiler log.'),
    lines: z.array(lineSchema).nullable().describe('The costliest cause first. Needs -lineinfo.'),
    listing: z.array(listingSchema).nullable().describe('Its source text, where that was embedded.'),
  })
  .describe('Launches that share a name, a configuration and, where known, an op and shapes.');

export const rangeSchema = z.object({ low: z.number(), expected: z.number(), high: z.number() });

export const savingsSchema = z.object({
  gpuSavingUs: rangeSchema.nullable().describe('GPU-busy time per step: kernels, copies and memsets.'),
  stepSavingUs: rangeSchema
    .nullable()
    .describe(
      'Wall time per step, in the profiled timeline. Negative where the change adds to a host that is already the limit.',
    ),
  unprofiledStepSavingUs: rangeSchema
    .nullable()
    .describe('Wall time per step without the profiler. Needs --step-time.'),
  likelyUnprofiledSavingUs: rangeSchema
    .nullable()
    .describe('With no step time given: the saving of `steps.likelyUnprofiledUs`, an estimate from the trace alone.'),
});

export const actionSchema = z
  .discriminatedUnion('kind', [
    z.object({ kind: z.literal('allow-tf32') }),
    z.object({ kind: z.literal('autocast'), dtype: z.enum(['bf16', 'fp16']) }),
    z.object({ kind: z.literal('fuse-optimizer') }),
    z.object({ kind: z.literal('fuse-attention') }),
    z.object({ kind: z.literal('channels-last') }),
    z.object({ kind: z.literal('compile'), dynamic: z.boolean().describe('Whether shapes vary from step to step.') }),
    z.object({ kind: z.literal('cuda-graph') }),
    z.object({ kind: z.literal('loader-workers') }),
    z.object({ kind: z.literal('pin-memory') }),
    z.object({ kind: z.literal('emit-kernels') }),
    z.object({ kind: z.literal('no-grad') }),
    z.object({ kind: z.literal('keep-cache') }),
    z.object({ kind: z.literal('no-cudnn-attention') }),
    z.object({ kind: z.literal('stop-recomputing') }),
    z.object({ kind: z.literal('decode-loop') }),
  ])
  .describe('A change that a program can make from outside the script.');

export const findingSchema = z
  .object({
    fix: z.string(),
    title: z.string(),
    ...savingsSchema.shape,
    perSample: z
      .boolean()
      .describe('Whether the step grows, so that the savings are for the samples or tokens of one present step.'),
    workScale: z.number().optional().describe('With perSample: how many times as many samples the savings assume.'),
    evidence: z.string(),
    code: z.array(z.string()).describe('The lines that make the change.'),
    action: actionSchema.nullable().describe('Null where the change needs an edit of the script.'),
    catch: z.string().describe('What the change costs or needs.'),
    ops: z.array(
      z.object({ op: z.string(), shapes: z.string().nullable(), launchesPerStep: z.number(), perStepUs: z.number() }),
    ),
    kernels: z.array(z.number()).describe("Indexes into the report's kernels, of those that it touches."),
    sources: z.array(z.string()),
    cappedBy: text('Why the step gains less than the GPU does.'),
    paysWith: z
      .object({ fix: z.string(), savingUs: rangeSchema })
      .nullable()
      .describe('Where the host caps this change: the fix that lifts the cap, and what the two save together.'),
    overlaps: z.array(z.string()).describe('Fixes that win some of the same time.'),
  })
  .describe('One change, over all the kernels that it touches.');

export const stepTimesSchema = z.object({
  durationUs: z.number(),
  computeUs: z.number(),
  communicationUs: z.number().describe('With no compute beside it.'),
  copyUs: z.number().describe('Copies and memsets with no kernel beside them.'),
  idleUs: z.number(),
});

const startUpSchema = z
  .object({
    steps: z.number(),
    durationUs: z.number().describe('Of those steps together.'),
    isAll: z.boolean().describe('Whether no step is steady. If one is, the figures leave these steps out.'),
    parts: z
      .array(
        z.object({
          cause: z.enum(['loading kernels', 'planning', 'first allocations', 'compiling', 'other']),
          us: z.number(),
        }),
      )
      .describe('Why the GPU waits longer in them than in a steady step.'),
  })
  .describe('Steps in which the program does something for the first time.');

const jobSchema = z
  .object({
    ranks: z.array(
      stepTimesSchema.extend({
        rank: z.number(),
        fileName: text('Set where its number is only its place among the files.'),
        lateUs: z.number().describe("Its time outside exposed communication, less the middle rank's."),
        waitsUs: figure('How long it stands still for other ranks in a step.'),
        waitsFor: figure('The rank that it waits for most.'),
      }),
    ),
    waitUs: figure('How far the last rank of a step is behind the middle one, on average.'),
    longestWait: z.object({ rank: z.number(), step: z.string(), us: z.number() }).nullable(),
    straggler: z
      .object({
        ranks: z.array(z.number()).describe('The latest first, whose lateness this is.'),
        lateUs: z.number(),
        cause: z.enum(['slow-gpu', 'more-work', 'host', 'copies', 'several']),
        reason: z.string(),
      })
      .nullable(),
    parts: jobPartsSchema.nullable(),
    path: jobPathSchema.nullable(),
    pipeline: z.object({ stages: z.number(), microBatches: figure('Null for interleaved stages.') }).nullable(),
    timeline: jobTimelineSchema.nullable(),
  })
  .describe(
    'For merged ranks. Totals are then sums over the ranks, and figures for a step are those of the average rank.',
  );

export const reportSchema = z
  .object({
    schemaVersion: z.literal(1),
    generator: z.literal('warpsight'),
    format: z.enum(PROFILE_FORMATS),
    hasTimeline: z.boolean().describe("If not, the kernels' summed time is one step, and no wall time is known."),
    device: z.object({
      index: figure('The device that steps and findings are about.'),
      name: z.string().nullable(),
      gpu: text('The id of the card whose peaks were used.'),
      vendor: z.enum(['nvidia', 'amd']).nullable(),
      peaksFrom: text('Where those peaks come from.'),
      computeCapability: z.string().nullable(),
      smCount: figure(),
    }),
    rank: figure(),
    worldSize: figure(),
    job: jobSchema.nullable(),
    steps: z.object({
      count: z.number().describe('Steady steps. A profile with neither marks nor a loop is one step.'),
      meanUs: figure(),
      marked: z.boolean(),
      foundBy: z
        .enum(['optimizer', 'tokens', 'repetition'])
        .nullable()
        .describe('With no marks: what shows the turns of the loop.'),
      startUp: startUpSchema.nullable(),
      unprofiledUs: figure('A step without the profiler, from --step-time or from `warpsight record`.'),
      likelyUnprofiledUs: figure('With no such time: an estimate of it, where the speed of the host matters.'),
      mean: stepTimesSchema.nullable(),
      each: z.array(stepTimesSchema.extend({ name: z.string() })),
      classes: z
        .array(z.object({ name: z.string(), count: z.number(), meanUs: z.number(), mean: stepTimesSchema }))
        .describe('Steps of unlike work, such as prefill and decoding, apart. The most time in all comes first.'),
      idleUsByHostActivity: z
        .array(z.object({ activity: z.string(), perStepUs: z.number() }))
        .describe('What the host was in during the long idle gaps.'),
      stalledUs: figure('Long idle gaps in which work was already queued.'),
      launchesPerStep: figure(),
      graphLaunchesPerStep: figure('Launches of CUDA graphs.'),
      kernelUsByKind: z.array(z.object({ kind, perStepUs: z.number() })),
      tflopPerSecond: figure('Matrix arithmetic over wall time.'),
      modelFlopsUtilization: figure("Matrix arithmetic over what the dense peak of each op's type allows in a step."),
      phases: phasesSchema.nullable(),
      utilizationNote: text('Why those two are withheld, or what they leave out.'),
      peakAllocatedBytes: figure(),
      peakReservedBytes: figure(),
    }),
    floors: z.object({
      coverage: figure('The share of compute time that has a floor.'),
      shareOfTime: figure('Those floors over that time.'),
      advice: text('How to raise the coverage.'),
    }),
    graphs: graphsSchema.nullable(),
    serving: servingSchema.nullable(),
    findings: z
      .array(findingSchema)
      .describe('Largest expected step saving first: without the profiler, where that is known or estimated.'),
    heldBack: z
      .array(findingSchema)
      .describe(
        'Changes that free the GPU but add work for the host, and so would slow this step. They are not advised alone.',
      ),
    combined: savingsSchema.nullable().describe('All findings made together, with nothing counted twice.'),
    kernels: z.array(kernelSchema).describe('Every kernel launch is in exactly one row. The costliest first.'),
    modules: z.array(moduleSchema).describe('A tree, each row before those inside it.'),
    memory: memorySchema.nullable(),
    notRecorded: notRecordedSchema,
    criticalPath: criticalPathSchema.nullable(),
    products: z
      .array(productSchema.extend({ bias: z.boolean(), callsPerStep: z.number(), perStepUs: z.number() }))
      .describe('The matrix products of a step, the costliest first.'),
    transfers: z
      .array(
        z.object({
          name: z.string(),
          bytes: figure(),
          device: z.number(),
          count: z.number(),
          totalUs: z.number(),
          perStepUs: figure(),
        }),
      )
      .describe('Copies, memsets, and CUDA graphs that were recorded whole.'),
    collectives: z.array(
      z.object({
        ...collectiveLabelSchema.shape,
        groupCount: z.number().describe('How many groups of a job the row stands for. They are alike, and as fast.'),
        device: z.number(),
        count: z.number(),
        totalUs: z.number(),
        perStepUs: figure(),
        callsPerStep: figure(),
        calls: z
          .array(z.object({ step: z.string(), us: z.number() }))
          .describe('The last calls, in order; over several ranks, the shortest of each.'),
        transferUs: figure('One call with the least waiting for other ranks.'),
        gbPerSecond: figure('Its bytes over transferUs.'),
        busGbPerSecond: figure("That rate on each rank's link, as nccl-tests reports it."),
      }),
    ),
    skeleton: skeletonSchema.nullable(),
    warnings: z.array(z.object({ code: z.string() as z.ZodType<WarningCode>, message: z.string() })),
  })
  .meta({
    title: 'warpsight report',
    description: 'Times are microseconds, shares run from 0 to 1, and null means not known.',
  });
