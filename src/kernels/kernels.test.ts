import { spawnSync } from 'node:child_process';
import { describe, expect, test } from 'vitest';
import { hasGpu, hasNvcc, scratch, warpsight } from '../../test/support/environment.ts';
import { HOPPER_CONFIGS, hopperSource } from './hopper-gemm.ts';
import { CHECK_SOURCE } from './operands.ts';
import { compilerFlags, SOURCE_FOLDER } from './sources.ts';

describe.skipIf(!hasNvcc())('nvcc', () => {
  test.each([CHECK_SOURCE, ...HOPPER_CONFIGS.map(hopperSource)])(
    'compiles $fileName $defines with no spill or serialised wgmma',
    (kernel) => {
      const flags = ['-gencode=arch=compute_90a,code=sm_90a', '-cubin', '-Xptxas=-v', '-o', `${scratch}/kernel.cubin`];
      const { status, stderr } = spawnSync(
        'nvcc',
        [...flags, ...compilerFlags(kernel), `${SOURCE_FOLDER}/${kernel.fileName}`],
        { encoding: 'utf8' },
      );
      expect(status, stderr).toBe(0);
      expect(stderr).toContain('0 bytes spill stores');
      expect(stderr).not.toMatch(/[1-9]\d* bytes spill|serializ|Performance Loss|warning/);
    },
  );
});

const gpu = hasGpu();

test.skipIf(gpu)('without a GPU, bench says so in one line', () => {
  expect(warpsight('gemm', 'bench', '64x64x64')).toMatchObject({
    status: 2,
    stderr: expect.stringMatching(/^warpsight: no NVIDIA GPU.*\n$/),
  });
});

test.skipIf(!gpu).each(['1x8x8', '129x264x72', '1031x4104x1000', '4096x4096x4096'])(
  'the kernel is right at %s',
  (shape) => {
    const { wrongOutputs, relativeError } = warpsight('gemm', 'bench', shape, '--json').json();
    expect(wrongOutputs).toBe(0);
    expect(relativeError).toBeLessThan(3e-3);
  },
);
