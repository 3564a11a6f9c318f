import { readdirSync, readFileSync } from 'node:fs';
import { defineConfig } from 'vitest/config';

// Loading and warming up the source takes longer than most unit tests do, so those share their workers. A test that
// uses the machine has a scratch folder and perhaps a changed environment, and gets a worker of its own.
const pureTests = readdirSync('src', { recursive: true, encoding: 'utf8' })
  .map((path) => `src/${path.replaceAll('\\', '/')}`)
  .filter(
    (path) =>
      path.endsWith('.test.ts') && !/support\/(environment|nsys-export)|\bvi\./.test(readFileSync(path, 'utf8')),
  );

export default defineConfig({
  test: {
    testTimeout: 120_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 30_000 } },
    maxWorkers: '100%',
    projects: [
      { extends: true, test: { name: 'pure', include: pureTests, isolate: false } },
      { extends: true, test: { name: 'machine', include: ['{src,test}/**/*.test.ts'], exclude: pureTests } },
    ],
  },
});
