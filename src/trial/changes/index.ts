import type { Change } from './change.ts';
import { compile, compileBlocks, fuseAttention, padVocabulary, reduceOverhead, withLoss } from './compiling.ts';
import { deferCopies, loaderWorkers, pinMemory } from './data.ts';
import { decodeLoop } from './decoding.ts';
import { cudaGraph, graphStep, padLengths } from './graphs.ts';
import { channelsLast, emitKernels, fuseOptimizer, noCudnnAttention } from './kernels.ts';
import { keepCache, noGrad, stopRecomputing } from './memory.ts';
import { allowTf32, autocast } from './precision.ts';

/** In the order of their nesting: each goes around those before it. */
export const CHANGES: readonly Change[] = [
  loaderWorkers,
  pinMemory,
  deferCopies,
  fuseOptimizer,
  keepCache,
  decodeLoop,
  fuseAttention,
  padVocabulary,
  compile,
  compileBlocks,
  reduceOverhead,
  emitKernels,
  channelsLast,
  autocast,
  cudaGraph,
  allowTf32,
  noCudnnAttention,
  stopRecomputing,
  padLengths,
  noGrad,
  withLoss,
  graphStep,
];
