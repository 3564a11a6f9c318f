// `npm start [-- FILE]`: install, build, then analyse the user's trace or the bundled one.
import './ensure-installed.mjs';
import { execSync, spawnSync } from 'node:child_process';
import { resolve } from 'node:path';

execSync('npm run --silent build', { stdio: ['ignore', 2, 2] });
const args = process.argv.length > 2 ? process.argv.slice(2) : [resolve('examples/llama-1b-train.json.gz')];
// npm moves to the package's root; the user's paths are relative to where they typed the command.
const { status } = spawnSync(process.execPath, [resolve('dist/cli.js'), 'analyze', ...args], {
  cwd: process.env.INIT_CWD,
  stdio: 'inherit',
});
process.exitCode = status ?? 1;
