// Holds the imports under src/ to the layers that docs/architecture.md describes. Tests may import anything.
import { readdirSync, readFileSync } from 'node:fs';
import { isBuiltin } from 'node:module';
import { posix } from 'node:path';
import ts from 'typescript';

/** A folder imports only from the rows above its own. A folder that is not listed is a part of the one around it. */
const LAYERS: readonly (readonly string[])[] = [
  ['core'],
  ['hardware'],
  ['model', 'profile'],
  ['recognize', 'result'],
  ['diagnose/steps'],
  ['diagnose/attribution'],
  ['diagnose/counters'],
  ['diagnose/replay'],
  ['diagnose/memory', 'diagnose/path', 'diagnose/skeleton'],
  ['diagnose/advice'],
  ['diagnose/tables'],
  ['diagnose'],
  ['job', 'diff', 'predict'],
  ['session'],
  ['report'],
  ['node', 'cuda'],
  ['kernels', 'trial'],
  ['cli', 'web'],
];

/** The other folders run in a browser too, so they use neither Node nor these. */
const NEED_NODE: readonly string[] = ['node', 'cuda', 'kernels', 'trial', 'cli'];

const rowOf = (layer: string): number => LAYERS.findIndex((row) => row.includes(layer));
const layerOf = (path: string): string | undefined => LAYERS.flat().find((layer) => path.startsWith(`${layer}/`));

/** `file` is relative to src/. */
export function layerFaults(file: string, text: string): string[] {
  const layer = layerOf(file);
  if (!layer) return file.includes('/') ? ['its folder is not among the layers in scripts/check-layers.ts'] : [];
  const runsInBrowser = !NEED_NODE.includes(layer);
  const faults = ts.preProcessFile(text).importedFiles.flatMap(({ fileName: name }) => {
    const target = name.startsWith('.') ? layerOf(posix.join(posix.dirname(file), name)) : undefined;
    if (runsInBrowser && (isBuiltin(name) || NEED_NODE.includes(target ?? '')))
      return [`${layer}/ runs in a browser too, so it may not import ${name}`];
    return target && target !== layer && rowOf(target) >= rowOf(layer)
      ? [`${layer}/ may not import from ${target}/, which does not come before it: ${name}`]
      : [];
  });
  if (runsInBrowser && /\bprocess\.(env|argv|platform|cwd|exit|std)/.test(text))
    faults.push(`${layer}/ runs in a browser too, so it may not use Node's process`);
  return faults;
}

if (process.argv[1] === import.meta.filename) {
  for (const path of readdirSync('src', { recursive: true, encoding: 'utf8' })) {
    if (!/(?<!\.test)\.tsx?$/.test(path)) continue;
    for (const fault of layerFaults(path.replaceAll('\\', '/'), readFileSync(`src/${path}`, 'utf8'))) {
      console.error(`src/${path}: ${fault}`);
      process.exitCode = 1;
    }
  }
}
