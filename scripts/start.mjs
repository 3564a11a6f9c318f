// `npm start [-- FILE]`: install and build where that is needed, then analyse the user's trace or the bundled one.
import { execSync, spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { resolve } from 'node:path';
import { changedMs } from './ensure-installed.mjs';

const builtMs = changedMs('dist/schema/report.json');
const sources = ['src', 'python', 'scripts'].flatMap((folder) =>
  readdirSync(folder, { recursive: true }).map((path) => `${folder}/${path}`),
);
if ([...sources, 'package-lock.json'].some((path) => changedMs(path) > builtMs))
  execSync('npm run --silent build', { stdio: ['ignore', 2, 2] });
const args = process.argv.length > 2 ? process.argv.slice(2) : [resolve('examples/llama-1b-train.json.gz')];
// npm moves to the package's root; the user's paths are relative to where they typed the command.
const { status } = spawnSync(process.execPath, [resolve('dist/cli.js'), 'analyze', ...args], {
  cwd: process.env.INIT_CWD,
  stdio: 'inherit',
});
process.exitCode = status ?? 1;
