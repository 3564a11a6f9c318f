// Installs the dependencies of a fresh clone, so that `npm start` and `npm test` need no step before them.
// Plain JavaScript, because it runs before any compiler is installed.
import { execSync } from 'node:child_process';
import { statSync } from 'node:fs';

/** @param {string} path @returns {number} */
export const changedMs = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (changedMs('node_modules/.package-lock.json') < changedMs('package-lock.json') - 1000) {
  console.error('Installing dependencies...');
  execSync('npm ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error', { stdio: ['ignore', 2, 2] });
}
