// One product as a .cu file that needs nothing else: its kernels with their parameters filled in, and a C launcher.
import { unique } from '../../core/collections.ts';
import { tensorMapFields } from '../../cuda/tensor-map.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import type { KernelConfig } from '../../model/gemm/own/configs.ts';
import { type Matmul, matmulName } from '../../model/gemm/own/matmul.ts';
import { type Argument, type PlannedLaunch, type Pointer, recipeFor } from '../recipe.ts';
import { readSource, targetFor } from '../sources.ts';

/** The files in order, with each header put in where it is first included. */
function inlined(fileNames: readonly string[]): string {
  const seen = new Set<string>();
  const textOf = (fileName: string): string => {
    if (seen.has(fileName)) return '';
    seen.add(fileName);
    const text = readSource(fileName).replace('#pragma once\n', '');
    const headers = [...text.matchAll(/^#include "(.+)"\n/gm)].map(([, header]) => textOf(header!));
    return `${headers.join('')}\n// ---- ${fileName}\n\n${text.replace(/^#include ".+"\n/gm, '')}`;
  };
  return fileNames.map(textOf).join('');
}

const pointerText = ({ buffer, offsetBytes }: Pointer): string => (offsetBytes ? `${buffer} + ${offsetBytes}` : buffer);

function argumentText(argument: Argument): string {
  switch (argument.kind) {
    case 'int64':
      return String(argument.value);
    case 'pointer':
      return pointerText(argument.at);
    case 'product':
      return `Product{${[...argument.at.map(pointerText), 'c', 'bias', 'group_ends', ...argument.pitches, ...argument.sizes, 1].join(', ')}}`;
    case 'tensorMap': {
      const { typeCode, sizes, strideBytes, box } = tensorMapFields(argument.tiling);
      return `launcher.tensor_map(${pointerText(argument.at)}, ${typeCode}, ${[sizes, strideBytes, box].map((values) => `{${values.join(', ')}}`).join(', ')})`;
    }
  }
}

const launchText = ({ entry, blocks, threads, sharedBytes, dependent, args }: PlannedLaunch): string =>
  `  launcher.launch(${[`${entry}, {${blocks}, ${threads}, ${sharedBytes}, ${dependent}}`, ...args.map(argumentText)].join(args.length > 4 ? ', ' : `,\n${' '.repeat(18)}`)});\n`;

export function cudaFile(gpu: Gpu, matmul: Matmul, config: KernelConfig): { name: string; text: string } {
  const { m, n, k, dtype, layout, bias, groups, constantB } = matmul;
  const { launches, workspaceBytes } = recipeFor(matmul, config, gpu.smCount);
  const { computeCapability } = gpu.architecture;
  const target = targetFor(computeCapability);
  const name = `${matmulName({ ...matmul, constantB: false })
    .toLowerCase()
    .replaceAll(' ', '_')}.cu`;
  const described = {
    m,
    n,
    k,
    dtype,
    layout,
    bias,
    groups: groups ?? null,
    constantB,
    computeCapability,
    target,
    workspaceBytes,
  };
  const sources = unique([...launches.map(({ source }) => source.fileName), 'launcher.cuh']);
  const text = `// warpsight: ${JSON.stringify(described)}
//
// ${matmulName(matmul)}, as "${config.name}", for ${gpu.smCount} SMs.
//
//   nvcc -std=c++17 -gencode=arch=${target.replace('sm', 'compute')},code=${target} -shared -Xcompiler -fPIC ${name} -o product.so

${Object.entries(launches.at(-1)!.source.defines)
  .map(([parameter, value]) => `#define ${parameter} ${value}`)
  .join('\n')}
${inlined(sources)}
// ---- The entry point

// Queues the product on \`stream\`, and returns null or the text of an error. Matrices are contiguous, row-major and
// 16-byte aligned. \`workspace\` has ${workspaceBytes} bytes. \`bias\` and \`group_ends\` are null where the product has none.
extern "C" const char* warpsight_matmul(const u8* a, const u8* b, u8* c, const u8* bias, const int* group_ends, u8* workspace,
                                        int device, cudaStream_t stream) {
  Launcher launcher(device, stream);
${launches.map(launchText).join('')}  return launcher.error;
}
`;
  return { name, text };
}
