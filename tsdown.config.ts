import { defineConfig } from 'tsdown';

export default defineConfig({
  entry: {
    cli: 'src/cli/start.ts',
    index: 'src/index.ts',
    gpu: 'src/gpu.ts',
    'scan-worker': 'src/node/scan-worker.ts',
    'rank-worker': 'src/node/rank-worker.ts',
  },
  platform: 'node',
  target: 'node20.19',
  fixedExtension: false,
  dts: true,
  deps: { neverBundle: ['koffi'] },
  copy: [
    { from: 'src/kernels/cu/*', to: 'dist/cu' },
    { from: ['python/changes/**/*.{py,cu,cuh}'], to: 'dist', flatten: false },
    { from: 'python/probe/**/*.py', to: 'dist', flatten: false },
    { from: ['src/kernels/emit/python/*.py', 'python/changes/decode_loop/{compiler,driver}.py'], to: 'dist/python' },
    // SQLite's package asks for Node 22, though it runs on 20, so it is bundled instead of installed.
    { from: 'node_modules/@sqlite.org/sqlite-wasm/dist/sqlite3.wasm', to: 'dist' },
  ],
});
