// Follows the manual as a reader would.
//
// A `console` block is a command and its output, where a lone … stands for what is left out. It must match what the
// command prints today, but for spaces. The warpsight commands of an `sh` block name the reader's own files, so they run with
// samples under those names. A `js` block must run. A `text` block needs a GPU or another project's files.
import { spawnSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join, resolve } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { saved, scratch, warpsight } from './support/environment.ts';

const PAGES = ['README.md', ...readdirSync('docs').map((name) => `docs/${name}`)].filter((path) =>
  path.endsWith('.md'),
);
const FENCE = /^```(\w*)\n(.*?)^```$/gms;
/** These need a GPU, or open a browser. Only their flags are checked. */
const NOT_RUN = /^warpsight (record|optimize|prove|calibrate|ui|gemm (bench|check|ladder|table|tune))\b/;
const SAMPLES = {
  'trace.json.gz': 'vocab-50257.json.gz',
  'before.json.gz': 'vocab-50257.json.gz',
  'after.json.gz': 'vocab-50304.json.gz',
  'before.ncu-rep': 'stages.ncu-rep.gz',
  'after.ncu-rep': 'stages.ncu-rep.gz',
  'report.ncu-rep': 'stages.ncu-rep.gz',
  reports: 'ranks',
};

const textOf = (page) => readFileSync(page, 'utf8');
const proseOf = (page) => textOf(page).replace(FENCE, '');
const blocks = (...languages) =>
  PAGES.flatMap((page) =>
    [...textOf(page).matchAll(FENCE)]
      .filter(([, language]) => languages.includes(language))
      .map(([, , code]) => ({ page, code })),
  );
const commands = (...languages) =>
  blocks(...languages).flatMap(({ page, code }) =>
    [...code.matchAll(/^(?:\$ )?(warpsight .*)$/gm)].map(([, command]) => ({ page, command })),
  );

const shell = (command) =>
  spawnSync('sh', ['-c', command], {
    cwd: scratch,
    encoding: 'utf8',
    env: { ...process.env, PATH: `${join(scratch, 'bin')}${delimiter}${process.env.PATH}` },
  });

const squeezed = (text) => text.replace(/\s+/g, ' ').trim();

/** The first stretch of the shown output that the real one does not have in that order. */
function firstMissing(shown, printed) {
  let rest = ` ${squeezed(printed)} `;
  for (const stretch of shown
    .split(/(?<!\S)…/)
    .map(squeezed)
    .filter(Boolean)) {
    const at = rest.indexOf(` ${stretch} `);
    if (at < 0) return stretch;
    rest = rest.slice(at + 1 + stretch.length);
  }
}

beforeAll(() => {
  for (const folder of ['bin', 'node_modules']) mkdirSync(join(scratch, folder));
  const launcher = `#!/bin/sh\nexec "${process.execPath}" "${resolve('dist/cli.js')}" "$@"\n`;
  writeFileSync(join(scratch, 'bin/warpsight'), launcher, { mode: 0o755 });
  saved('package.json', '{}');
  symlinkSync(resolve('.'), join(scratch, 'node_modules/warpsight'));
  cpSync('examples', join(scratch, 'examples'), { recursive: true });
  for (const [name, sample] of Object.entries(SAMPLES))
    cpSync(join('examples', sample), join(scratch, name), { recursive: true });
  saved(
    'build.log',
    `ptxas info : Compiling entry function '_Z5scalePf' for 'sm_90'
ptxas info : Function properties for _Z5scalePf
    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info : Used 32 registers\n`,
  );
  saved('gpu.json', textOf('test/data/h100-calibrated.json'));
});

test('a changed figure, or another order, is not the output shown', () => {
  const printed = 'Step  12 ms\nGate  failed\n';
  expect(firstMissing('Step 12 ms\n…\nfailed', printed)).toBeUndefined();
  expect(firstMissing('…\n2 ms', printed)).toBe('2 ms');
  expect(firstMissing('failed … Step', printed)).toBe('Step');
});

describe('commands', { timeout: 60_000 }, () => {
  const shown = blocks('console').map(({ page, code }) => {
    const [, command, output] = /^\$ (.*?)\n(.*)$/s.exec(code);
    return { page, command, output };
  });
  test.for(shown)('$page shows the output of $command', ({ command, output }) => {
    const { stdout, stderr, status } = shell(command);
    expect(firstMissing(output, stdout), `Not in today's output:\n${stdout}${stderr}`).toBeUndefined();
    expect(status).toBe(/Gate +failed/.test(output) ? 1 : 0);
  });

  test.for(commands('sh').filter(({ command }) => !NOT_RUN.test(command)))('$page can run $command', ({ command }) => {
    const { status, stderr } = shell(command);
    expect(status, stderr).toBe(0);
  });

  const notRun = commands('sh', 'text').filter(({ command }) => NOT_RUN.test(command));
  test.for(notRun)('$page has real flags in $command', ({ command }) => {
    const name = NOT_RUN.exec(command)[1];
    const help = warpsight(...name.split(' '), '--help').stdout;
    expect(help).toContain(`Usage: warpsight ${name}`);
    for (const flag of command.split(/ (?:--|#) /)[0].match(/--[\w-]+/g) ?? []) expect(help).toContain(`${flag} `);
  });

  test.for(blocks('js'))('the code in $page runs', ({ code }) => {
    const { status, stdout, stderr } = shell(`"${process.execPath}" ${saved('example.mjs', code)}`);
    expect(status, stderr).toBe(0);
    expect(stdout).toMatch(/\d/);
  });
});

const anchorsOf = (page) =>
  [...proseOf(page).matchAll(/^#+ (.*)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

test.for(PAGES)('the links of %s lead somewhere', (page) => {
  const broken = [...proseOf(page).matchAll(/\]\((?!https:)([^)#]*)(?:#([^)]*))?\)/g)].filter(([, path, anchor]) => {
    const target = path ? join(dirname(page), path) : page;
    return !existsSync(target) || (anchor && !anchorsOf(target).includes(anchor));
  });
  expect(broken.map(([link]) => link)).toEqual([]);
});

test('the README leads to every page', () => {
  expect(PAGES.slice(1).filter((page) => !textOf('README.md').includes(`](${page}`))).toEqual([]);
});
