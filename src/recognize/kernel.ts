// What a kernel's name tells, which for a CUDA graph or a trace without shapes is all there is.
// The library that owns the name speaks first, and words that every library uses fill in the rest.
import { isPeerSignal } from './collectives.ts';
import { COMMON_WORDS, isCollectiveFunction, LATER_FLOAT_ARGUMENT } from './common-words.ts';
import { functionNameOf, mangledFunctionName, shortNameOf, signatureOf } from './kernel-name.ts';
import { LIBRARIES } from './libraries/index.ts';
import { isMatrixKind, type KernelFacts, type Rule } from './library.ts';

export { functionNameOf } from './kernel-name.ts';
export { isMatrixKind, type KernelKind } from './library.ts';

export interface KernelTraits extends KernelFacts {
  readonly shortName: string;
  /** Whether a known library owns it. Its user can then change only what it is given. */
  readonly isLibrary: boolean;
  /** Whether its name says that it is a barrier or a signal, which among several ranks is communication. */
  readonly isSignal: boolean;
  /** Elements in the widest load that a GEMM kernel assumes. */
  readonly alignment: number | null;
  /** The rows and columns of the output that one block of a GEMM kernel computes. */
  readonly tile: readonly [number, number] | null;
}

const NOTHING_SAID: KernelFacts = {
  kind: 'other',
  tensorCores: null,
  elementType: null,
  isHelper: false,
  isTransfer: false,
  changesLayout: false,
  isChannelsLast: false,
  isDepthwise: false,
  isTransformed: false,
  access: null,
  drawsRandomNumbers: false,
  atFullRate: false,
  capabilities: null,
};

/** Template arguments can run to many kilobytes, and what matters comes first. */
const LONGEST_NAME = 2000;

const factsBy = (rules: readonly Rule[], text: string): Partial<KernelFacts> =>
  Object.assign({}, ...rules.flatMap(([pattern, facts]) => (pattern.test(text) ? facts : [])).reverse());

/** nvjet and CUTLASS give a tile as columns by rows, and `tilesize` as rows by columns. */
function tileIn(shortName: string): KernelTraits['tile'] {
  const [, prefix, first, second] = /(_|tilesize)(\d{1,3})x(\d{1,3})/.exec(shortName) ?? [];
  if (!prefix) return null;
  return prefix === '_' ? [Number(second), Number(first)] : [Number(first), Number(second)];
}

export function kernelTraits(fullName: string): KernelTraits {
  const name = fullName.slice(0, LONGEST_NAME);
  const [signature, shortName] = [signatureOf(name), shortNameOf(name)];
  const functionName = name.startsWith('_Z') ? mangledFunctionName(name) : functionNameOf(name);
  const library = LIBRARIES.find(({ owns }) => owns.test(signature));
  const facts: KernelFacts = {
    ...NOTHING_SAID,
    ...factsBy(COMMON_WORDS, signature),
    ...(isCollectiveFunction(functionName) && {
      kind: 'communication',
    }),
    ...factsBy(library?.rules ?? [], signature),
  };
  const { kind } = facts;
  const mayMultiply = isMatrixKind(kind) || kind === 'other';
  const alignment = kind === 'gemm' ? /align(\d+)/.exec(signature)?.[1] : undefined;
  const elementType = facts.elementType ?? (!mayMultiply && LATER_FLOAT_ARGUMENT.test(signature) ? 'fp32' : null);
  return {
    ...facts,
    shortName,
    isLibrary: library !== undefined,
    isSignal: kind === 'other' && isPeerSignal(functionName),
    tensorCores: isMatrixKind(kind) ? facts.tensorCores : mayMultiply ? null : false,
    elementType: facts.isHelper ? null : elementType,
    alignment: alignment ? Number(alignment) : null,
    tile: kind === 'gemm' ? tileIn(shortName) : null,
  };
}
