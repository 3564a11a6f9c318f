// Writes speedups.py and the folder of its machinery. Trials import the same files, so what is left is what was measured.
import { existsSync } from 'node:fs';
import { cp, readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Change, pythonText, type Subject } from './changes/change.ts';
import { pythonFolder } from './environment.ts';

export const SPEEDUPS_FILE = 'speedups.py';
export const RUNTIME_FOLDER = 'speedups_runtime';

const pythonTruth = (value: boolean): string => (value ? 'True' : 'False');
/** A class's name comes from the script, and must not end the docstring. */
const inDocstring = (line: string): string => line.replaceAll('\\', '\\\\').replaceAll('"""', '\\"\\"\\"');
const indented = (lines: readonly string[]): string[] => lines.map((line) => `    ${line}`);

export function speedupsSource(changes: readonly Change[], subject: Subject): string {
  const made = changes.flatMap(({ python }) => (python ? { module: python.module, call: python.make(subject) } : []));
  const placements = changes.flatMap((change) => change.placement?.(subject) ?? []);
  const models = subject.facts.models.map(
    ({ name, withGradients, training }) =>
      `Model(${pythonText(name)}, with_gradients=${pythonTruth(withGradients)}, training=${pythonTruth(training)}),`,
  );
  const imports = [
    ...made.map(({ module, call }) => [module, call.split('(')[0]]),
    ['sites', `${placements.length > 0 ? 'Function, ' : ''}Model, install`],
  ];
  return [
    `"""Makes the changes that \`warpsight optimize\` kept. It needs only PyTorch, and the folder ${RUNTIME_FOLDER}.`,
    '',
    'Put both beside your script, and `import speedups` at its top. Or make the changes by hand:',
    '',
    ...changes.flatMap((change) => [change.title(subject), ...indented(change.byHand(subject))].map(inDocstring)),
    '',
    'Each change checks at every call that what it assumed still holds. If not, your own code runs, and it says so once.',
    '"""',
    '',
    ...(made.some(({ call }) => call.includes('torch.')) ? ['import torch', ''] : []),
    ...imports.map(([module, names]) => `from ${RUNTIME_FOLDER}.${module} import ${names}`).sort(),
    '',
    'install(',
    '    # Each goes around those before it. Delete a line to do without that change.',
    ...indented(['changes=[', ...indented(made.map(({ call }) => `${call},`)), '],']),
    ...indented(['models=[', ...indented(models), '],', ...placements.map((line) => `${line},`)]),
    ')',
    '',
  ].join('\n');
}

/** The file or folder of each module, and of all that those import from python/changes. */
async function filesFor(modules: readonly string[]): Promise<string[]> {
  const root = pythonFolder('changes');
  const entryOf = (module: string): string => (existsSync(join(root, module)) ? module : `${module}.py`);
  const entries = new Set(modules.map(entryOf));
  for (const entry of entries) {
    const isFile = entry.endsWith('.py');
    const names = isFile ? [entry] : (await readdir(join(root, entry))).map((name) => join(entry, name));
    const imports = isFile ? /^\s*from \.(\w*) import (.+)/gm : /^\s*from \.\.(\w*) import (.+)/gm;
    for (const name of names.filter((each) => each.endsWith('.py')))
      for (const [, module, imported] of (await readFile(join(root, name), 'utf8')).matchAll(imports))
        for (const each of module ? [module] : imported!.split(', ')) entries.add(entryOf(each.split(' ')[0]!));
  }
  return [...entries];
}

/** Gives the path of speedups.py. */
export async function writeSpeedups(folder: string, changes: readonly Change[], subject: Subject): Promise<string> {
  const runtime = join(folder, RUNTIME_FOLDER);
  await rm(runtime, { recursive: true, force: true });
  for (const entry of await filesFor(['__init__', 'sites', ...changes.flatMap(({ python }) => python?.module ?? [])]))
    await cp(join(pythonFolder('changes'), entry), join(runtime, entry), {
      recursive: true,
      filter: (path) => !path.endsWith('__pycache__'),
    });
  await writeFile(join(folder, SPEEDUPS_FILE), speedupsSource(changes, subject));
  return join(folder, SPEEDUPS_FILE);
}
