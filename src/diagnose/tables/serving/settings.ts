// The server's own settings that bear on the largest parts of its steps. What they win depends on the load and on
// kernels that the trace does not hold, so unlike findings they carry no saving.

import { maxBy } from '../../../core/collections.ts';
import { counted, duration, percent, whole } from '../../../core/format.ts';
import { sumBy } from '../../../core/numbers.ts';
import { flagText, SERVER_FLAGS } from '../../../recognize/server-flags.ts';
import type { Server } from '../../../recognize/setup.ts';
import type { Serving, ServingClass } from '../../../result/report.ts';
import type { Part } from './step-parts.ts';

export interface ServerFacts {
  readonly server: Server;
  readonly classes: readonly ServingClass[];
  readonly isNvidia: boolean;
  readonly isOnSeveralGpus: boolean;
  readonly hasStacks: boolean;
  readonly hasShapes: boolean;
  /** Whether the report has the lines for recording captures, which also record shapes and lengths. */
  readonly asksForCaptures: boolean;
  /** Each is true only where the kernels' names show it. */
  readonly weightsAre16Bit: boolean;
  readonly cacheIs8Bit: boolean;
  readonly samplingSorts: boolean;
}

interface Lever {
  /** How much of the server's time it bears on, which ranks it. */
  readonly us: number;
  readonly reason: string;
  readonly flags: Record<Server, readonly (string | false)[]>;
}

const { vllm, sglang } = SERVER_FLAGS;

const FEW_REQUESTS = 16;
/** A reader notices a longer pause between two tokens. */
const NOTICEABLE_PAUSE_US = 100_000;
const STALLING_RATIO = 4;
const MOST_SETTINGS = 4;

const timeOf = (classes: readonly ServingClass[], ...parts: Part[]): number =>
  sumBy(classes, (each) => each.count * (parts.length > 0 ? sumBy(parts, (part) => each.parts[part]) : each.meanUs));

/** A lever for some parts of some steps, where they take at least `leastShare` of those and count in the whole. */
function onParts(
  facts: ServerFacts,
  steps: readonly ServingClass[],
  parts: Part[],
  leastShare: number,
  lever: (share: string) => Omit<Lever, 'us'>,
): Lever | null {
  const us = timeOf(steps, ...parts);
  const counts = us > 0 && us >= leastShare * timeOf(steps) && us >= (leastShare / 3) * timeOf(facts.classes);
  return counts ? { us, ...lever(percent(us / timeOf(steps))) } : null;
}

function hostLevers(facts: ServerFacts): (Lever | null)[] {
  const eager = facts.classes.filter(({ graphShare }) => graphShare < 0.5);
  const eagerDecode = eager.filter(({ kind }) => kind === 'decode');
  const eagerPrefill = eager.filter(({ kind }) => kind === 'prefill' || kind === 'mixed');
  const mostOf = (classes: readonly ServingClass[]): string =>
    String(Math.ceil(Math.max(1, ...classes.map(({ tokens, requests }) => tokens ?? requests ?? 1))));
  const anyGraph = facts.classes.some(({ graphShare }) => graphShare >= 0.5);
  return [
    onParts(facts, facts.classes, ['schedulerUs'], 0.08, (share) => ({
      reason: `For ${share} of the time the GPU waits while the host prepares a step. Let it prepare the next during this one.`,
      flags: { vllm: [flagText(vllm.asyncScheduling)], sglang: [`no ${flagText(sglang.noOverlap)}`] },
    })),
    onParts(facts, eagerDecode, ['launchGapsUs'], 0.1, (share) => ({
      reason: `Decode steps outside graphs wait for launches for ${share} of their time.`,
      flags: {
        vllm: [
          !anyGraph && `no ${flagText(vllm.noCompilerOrGraphs)}`,
          flagText(vllm.graphSize, `${mostOf(eagerDecode)} or more`),
        ],
        sglang: [
          !anyGraph && `no ${flagText(sglang.noGraphs)}`,
          flagText(sglang.graphSize, `${mostOf(eagerDecode)} or more`),
        ],
      },
    })),
    onParts(facts, eagerPrefill, ['launchGapsUs'], 0.25, (share) => ({
      reason: `Steps with prompts run outside graphs, and wait for launches for ${share} of their time. Graphs take memory from the cache.`,
      flags: {
        vllm: [
          !anyGraph && `no ${flagText(vllm.noCompilerOrGraphs)}`,
          flagText(vllm.graphSize, `${mostOf(eagerPrefill)} or more`),
        ],
        sglang: [flagText(sglang.prefillGraphs)],
      },
    })),
  ];
}

function decodeLevers(facts: ServerFacts): (Lever | null)[] {
  const decode = facts.classes.filter(({ kind }) => kind === 'decode');
  const small = decode.filter(({ requests }) => requests !== null && requests <= FEW_REQUESTS);
  const reading = decode.filter(({ decodeFloor }) => !decodeFloor || decodeFloor.readUs >= decodeFloor.arithmeticUs);
  return [
    onParts(facts, small, ['weightsUs', 'expertsUs'], 0.5, (share) => ({
      reason:
        `Decode steps of only ${counted(Math.round(small[0]!.requests!), 'request')} spend ${share} of their time on weights${timeOf(small, 'expertsUs') > 0 ? ' and experts' : ''}, ` +
        'and more tokens a step would share that reading. If requests queue, raise the limits; if not, try speculative decoding.',
      flags: {
        vllm: [vllm.mostRequests.name, vllm.memoryShare.name, vllm.speculate.name],
        sglang: [sglang.mostRequests.name, sglang.memoryShare.name, sglang.speculate.name],
      },
    })),
    facts.weightsAre16Bit
      ? onParts(facts, reading, ['weightsUs'], 0.4, (share) => ({
          reason: `Products with 16-bit weights take ${share} of decoding. Smaller weights are read sooner; check accuracy on your own task.`,
          flags: { vllm: [vllm.weightsFp8.name], sglang: [sglang.weightsFp8.name] },
        }))
      : null,
    onParts(facts, decode, ['cacheUs'], 0.2, (share) => ({
      reason:
        `Attention takes ${share} of decoding. Another back end may be faster` +
        (facts.cacheIs8Bit ? '.' : ', and an 8-bit cache is half as much to read as a 16-bit one; check accuracy.'),
      flags: {
        vllm: [!facts.cacheIs8Bit && vllm.cacheFp8.name, vllm.attentionBackend.name],
        sglang: [!facts.cacheIs8Bit && sglang.cacheFp8.name, sglang.attentionBackend.name],
      },
    })),
    facts.samplingSorts && facts.isNvidia
      ? onParts(facts, decode, ['samplingUs'], 0.05, (share) => ({
          reason: `Sampling takes ${share} of decoding, and sorts the vocabulary, which FlashInfer's sampler does not.`,
          flags: { vllm: [vllm.fastSampler.name], sglang: [sglang.fastSampler.name] },
        }))
      : null,
  ];
}

function stallingPrompts({ classes }: ServerFacts): Lever | null {
  const decodeUs = classes.find(({ kind }) => kind === 'decode')?.meanUs ?? 0;
  const longest = maxBy(
    classes.filter(({ kind, tokens }) => tokens !== null && (kind === 'mixed' || (kind === 'prefill' && decodeUs > 0))),
    ({ meanUs }) => meanUs,
  );
  if (!longest || longest.meanUs < Math.max(NOTICEABLE_PAUSE_US, STALLING_RATIO * decodeUs)) return null;
  return {
    us: timeOf([longest]),
    reason:
      `A ${longest.kind} step of ${whole(longest.tokens!)} tokens holds up any request that is decoding for ${duration(longest.meanUs)}. ` +
      'Smaller chunks shorten that pause, and cost some throughput.',
    flags: { vllm: [vllm.batchTokens.name], sglang: [sglang.chunkSize.name, sglang.mixedChunks.name] },
  };
}

function modelLevers(facts: ServerFacts): (Lever | null)[] {
  const { classes, isOnSeveralGpus, isNvidia } = facts;
  const decodes = classes[0]!.kind === 'decode';
  return [
    onParts(facts, classes, ['expertsUs'], 1 / 3, (share) => ({
      reason: `Experts take ${share} of the time. The server has other kernels for them, and which is fastest depends on the card.`,
      flags: {
        vllm: [vllm.expertBackend.name, isOnSeveralGpus && vllm.expertParallel.name],
        sglang: [sglang.expertBackend.name, isOnSeveralGpus && sglang.expertParallel.name],
      },
    })),
    onParts(facts, classes, ['communicationUs'], 0.15, (share) => ({
      reason: `Collectives take ${share} of the time, with their waits for other ranks. Where the model fits, replicas on fewer GPUs need less of them.`,
      flags: {
        vllm: [
          vllm.tensorParallel.name,
          vllm.dataParallel.name,
          isNvidia && (decodes ? vllm.fuseAllReduce : vllm.fuseProductsWithCollectives).name,
        ],
        sglang: [
          sglang.tensorParallel.name,
          sglang.dataParallel.name,
          isNvidia && decodes && flagText(sglang.fuseAllReduce),
        ],
      },
    })),
  ];
}

/** The most time first. `priced` is the findings' lines, whose flags need not be named again. */
export function settingsFor(facts: ServerFacts, priced: string): Serving['settings'] {
  return [...hostLevers(facts), ...decodeLevers(facts), stallingPrompts(facts), ...modelLevers(facts)]
    .filter((lever) => lever !== null)
    .sort((a, b) => b.us - a.us)
    .map(({ reason, flags }) => ({ reason, flags: flags[facts.server].filter((flag) => flag !== false) }))
    .filter(({ flags }) => !flags.every((flag) => priced.includes(/-[-\w.]+|$/.exec(flag)![0] || flag)))
    .slice(0, MOST_SETTINGS);
}

const RECORDING = {
  vllm: {
    marks: `a recent vLLM marks them when recorded with ${vllm.profile.name}`,
    shapes: vllm.profileShapes.name,
    lengths: flagText(vllm.profileLengths),
    stacks: vllm.profileNoStacks.name,
  },
  sglang: {
    marks: 'a recent SGLang marks them when recorded through /start_profile',
    shapes: '"record_shapes": true in /start_profile',
    lengths: '"detailed_annotations": true in /start_profile',
    stacks: '"with_stack": false in /start_profile',
  },
};

export function recordingAdvice({ server, classes, hasShapes, hasStacks, asksForCaptures }: ServerFacts): string[] {
  const how = RECORDING[server];
  const isMarked = classes.some(({ kind }) => kind !== 'unknown');
  const waitShare = timeOf(classes, 'schedulerUs', 'launchGapsUs') / timeOf(classes);
  return [
    !isMarked && `The steps' kinds and sizes are not recorded: ${how.marks}.`,
    !hasShapes && !asksForCaptures && `For shapes, and so floors, record with ${how.shapes}.`,
    isMarked &&
      !asksForCaptures &&
      classes.every(({ contextTokens }) => contextTokens === null) &&
      `Attention's floor needs the lengths of the contexts: record with ${how.lengths}.`,
    hasStacks && waitShare >= 0.1 && `Recording stacks slows the host, so judge its gaps with ${how.stacks}.`,
  ].filter((sentence) => typeof sentence === 'string');
}
