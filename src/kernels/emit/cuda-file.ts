// One product as a .cu file that needs nothing else: its kernels with their parameters filled in, their launches as data
// for python/launcher.py, and the same launches as a C launcher. A file holds a variant for each range of rows, and a
// build picks one with -DVARIANT.
import { unique } from '../../core/collections.ts';
import { InputError } from '../../core/input-error.ts';
import { boxOf, L2_PROMOTION } from '../../cuda/tensor-map.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { matmulName, rowAxis } from '../../model/gemm/own/matmul.ts';
import { type Argument, type LaunchPlan, launchPlanForAnyRows, type PlannedLaunch } from '../launch-plan.ts';
import { type Size, sizeText } from '../sizes.ts';
import { readSource, targetFor } from '../sources.ts';
import { type ChosenKernel, rowRanges } from './row-ranges.ts';

export const PLAN_MARK = '// launches: ';

/** The files with all that they include, each after its own headers. */
const withHeaders = (fileNames: readonly string[]): string[] =>
  unique(
    fileNames.flatMap((fileName) => {
      const headers = [...readSource(fileName).matchAll(/^#include "(.+)"\n/gm)].map(([, header]) => header!);
      return [...withHeaders(headers), fileName];
    }),
  );

const withoutIncludes = (fileName: string): string =>
  readSource(fileName).replace(/^#(pragma once|include ".+")\n/gm, '');

/** Each source once, switched off for the variants that do not use it. */
function inlined(plans: readonly LaunchPlan<Size>[]): string {
  const needs = plans.map(({ launches }) => withHeaders(launches.map(({ source }) => source.fileName)));
  return unique(needs.flat())
    .map((fileName) => {
      const text = withoutIncludes(fileName);
      const others = needs.flatMap((names, variant) => (names.includes(fileName) ? [] : `VARIANT != ${variant}`));
      const isShared = others.length === 0 || others.length === needs.length;
      return `\n// ---- ${fileName}\n\n${isShared ? text : `#if ${others.join(' && ')}\n${text}#endif\n`}`;
    })
    .join('');
}

/** An argument's values in their order. Its pointers come first, each as a buffer and an offset in bytes. */
interface FlatArgument {
  readonly kind: Argument['kind'];
  readonly pointers: readonly (readonly [string, Size])[];
  readonly sizes: readonly Size[];
}

function flattened(argument: Argument<Size>): FlatArgument {
  const { kind } = argument;
  // Here `up` is a buffer of its own, so only places in the workspace have an offset.
  const pointers = ('at' in argument ? [argument.at].flat() : []).map(
    (at) => [at.buffer, at.buffer === 'workspace' ? at.offsetBytes : 0] as const,
  );
  switch (kind) {
    case 'pointer':
    case 'noMap':
      return { kind, pointers, sizes: [] };
    case 'int64':
      return { kind, pointers, sizes: [argument.value] };
    case 'product': {
      const given = ['c', 'bias', 'group_ends'].map((buffer) => [buffer, 0] as const);
      return { kind, pointers: [...pointers, ...given], sizes: [...argument.pitches, ...argument.sizes] };
    }
    case 'tensorMap': {
      const { type, matrices, rows, columns, pitchBytes, boxRows, fetchBytes } = argument.tiling;
      const { typeCode, boxColumns } = boxOf(type);
      const sizes = [typeCode, matrices, rows, columns, pitchBytes, boxRows, boxColumns, L2_PROMOTION[fetchBytes]];
      return { kind, pointers, sizes };
    }
  }
}

function argumentText(argument: Argument<Size>): string {
  const { kind, pointers, sizes } = flattened(argument);
  // A product's sizes are narrower than its two pitches.
  const isNarrowed = (size: Size, index: number): boolean =>
    kind === 'product' && index > 1 && typeof size !== 'number';
  const values = [
    ...pointers.map(([buffer, offsetBytes]) => (offsetBytes ? `${buffer} + ${sizeText(offsetBytes)}` : buffer)),
    ...sizes.map((size, index) => (isNarrowed(size, index) ? `int(${sizeText(size)})` : sizeText(size))),
  ].join(', ');
  const forms = {
    noMap: 'TensorMap{}',
    product: `Product{${values}, 1}`,
    tensorMap: `launcher.tensor_map(${values})`,
    pointer: values,
    int64: values,
  };
  return forms[kind];
}

const launchText = ({ entry, blocks, threads, sharedBytes, dependent, args }: PlannedLaunch<Size>): string =>
  `  launcher.launch<${entry}>(${[`{${sizeText(blocks)}, ${threads}, ${sharedBytes}, ${dependent}}`, ...args.map(argumentText)].join(',\n      ')});\n`;

const planJson = ({ workspaceBytes, launches }: LaunchPlan<Size>): string =>
  JSON.stringify({
    workspaceBytes,
    launches: launches.map(({ source: _, args, ...shape }) => ({ ...shape, args: args.map(flattened) })),
  });

const byVariant = (texts: readonly string[]): string =>
  `${texts.map((text, variant) => `#${variant ? 'elif' : 'if'} VARIANT == ${variant}\n${text}`).join('')}#endif`;

const defineLines = (defines: readonly (readonly [string, unknown])[]): string =>
  defines.map(([parameter, value]) => `#define ${parameter} ${value}\n`).join('');

/** Those that all variants share, then each one's own. */
function definesText(plans: readonly LaunchPlan<Size>[]): string {
  const all = plans.map(({ launches }) => launches.at(-1)!.source.defines);
  const isShared = ([name, value]: [string, unknown]): boolean => all.every((defines) => defines[name] === value);
  const own = all.map((defines) => defineLines(Object.entries(defines).filter((define) => !isShared(define))));
  return defineLines(Object.entries(all[0]!).filter(isShared)) + byVariant(own);
}

export function cudaFile(gpu: Gpu, chosen: ChosenKernel): { name: string; text: string } {
  const { matmul } = chosen;
  const { m, n, k, dtype, layout, bias, groups, gated, activation } = matmul;
  const axis = rowAxis(matmul);
  const title = chosen.config ? matmulName(matmul) : matmulName(matmul).replace(/^\d+/, 'any');
  const ranges = rowRanges(gpu, chosen);
  if (ranges.length === 0)
    throw new InputError(
      `no kernel for ${title} is likely to beat cuBLAS on ${gpu.name}; to try one, give its rows too`,
    );
  const plans = ranges.map(({ config }) => launchPlanForAnyRows(matmul, config));
  const ownRows = chosen.config ? matmul[axis ?? 'm'] : ranges[0]!.last;
  const { computeCapability } = gpu.architecture;
  const target = targetFor(computeCapability);
  const name = `${title.toLowerCase().replaceAll(' ', '_').replace('anyx', '')}.cu`;
  const described = {
    ...{ m, n, k, dtype, layout, bias, groups: groups ?? null, computeCapability, target },
    gate: gated ? activation : null,
    rowAxis: axis,
    ownRows: chosen.config ? ownRows : null,
    variants: ranges.map(({ first, last }) => [first, last]),
  };
  const text = `// warpsight: ${JSON.stringify(described)}
//
// ${title}, for ${gpu.smCount} SMs. Each variant is right for any rows${axis ? ` (${axis.toUpperCase()})` : ''}, and was chosen for these:
//
${ranges.map(({ first, last, config }, variant) => `//   ${variant}: ${first} to ${last}, as "${config.name}"`).join('\n')}
//
//   nvcc -std=c++17 -gencode=arch=${target.replace('sm', 'compute')},code=${target} -shared -Xcompiler -fPIC ${name} -o product.so [-DVARIANT=0]

#ifndef VARIANT
#define VARIANT ${ranges.findIndex(({ last }) => last >= ownRows)}
#endif
${definesText(plans)}
${inlined(plans)}
// ---- For C and C++ programs

#ifndef __CUDACC_RTC__
${withoutIncludes('launcher.cuh')}
extern "C" i64 warpsight_workspace_bytes(i64 rows) {
${byVariant(plans.map(({ workspaceBytes }) => `  return ${sizeText(workspaceBytes)};\n`))}
}

// Queues the product on \`stream\`, and returns null or the text of an error. Matrices are contiguous, row-major and
// 16-byte aligned. \`up\`, \`bias\`, \`group_ends\` and \`workspace\` are null where the product has none.
extern "C" const char* warpsight_matmul_rows(const u8* a, const u8* b, const u8* up, u8* c, const u8* bias, const int* group_ends,
                                             u8* workspace, i64 rows, int device, cudaStream_t stream) {
  Launcher launcher(device, stream);
${byVariant(plans.map(({ launches }) => launches.map(launchText).join('')))}
  return launcher.error;
}

// The same for ${ownRows} rows${gated ? ", with the up projection's weights right after the gate's" : ''}.
extern "C" const char* warpsight_matmul(const u8* a, const u8* b, u8* c, const u8* bias, const int* group_ends, u8* workspace,
                                        int device, cudaStream_t stream) {
  return warpsight_matmul_rows(a, b, ${gated ? `b + ${2 * n * k}` : 'nullptr'}, c, bias, group_ends, workspace, ${ownRows}, device, stream);
}
#endif

// ---- For launcher.py: the same launches, a line for each variant

${plans.map((plan) => `${PLAN_MARK}${planJson(plan)}\n`).join('')}`;
  return { name, text };
}
