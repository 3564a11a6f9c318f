// A GraphSAGE step that was recorded on an H100 with stacks and allocations, against what was measured beside it.
import { describe, expect, test } from 'vitest';
import { analyzeFile } from '../src/index.ts';
import { peakBytesAt } from '../src/result/memory.ts';
import { hasBrowser, warpsight } from './support/environment.ts';
import { click, drop, open, page, section, shows, useChromium } from './support/page.ts';

const TRACE = 'examples/graphsage-memory.json.gz';

test('its phases, and its peak at half and twice the batch, are as measured', async () => {
  const { steps, memory } = await analyzeFile(TRACE);
  expect([steps.phases.backwardUs, steps.phases.optimizerUs].map(Math.round)).toEqual([7798, 93]);
  // The measured peaks leave out the libraries' workspaces.
  const workspaceBytes = steps.peakAllocatedBytes - 5_883_413_504;
  expect(peakBytesAt(memory, 2) / (11_764_245_504 + workspaceBytes)).toBeCloseTo(1, 2);
  expect(peakBytesAt(memory, 0.5) / (2_942_997_504 + workspaceBytes)).toBeCloseTo(1, 2);
});

test('the terminal shows its path, its modules and its memory', () => {
  const { stdout } = warpsight('analyze', TRACE, '--step-time', '20.7ms', '--details');
  expect(stdout).toMatch(/Critical path without the profiler\n {2}The step waits for kernels \(9\d%\)/);
  expect(stdout).toMatch(/\n {2}Sage .*\n {3}Linear ×3 /);
  expect(stdout).toMatch(/Memory at the peak of 5.54 GiB\n {2}activations/);
});

describe.skipIf(!hasBrowser())('in Chromium', () => {
  useChromium();

  test('the flame chart zooms, and the chart of memory has its parts', async () => {
    await open();
    await drop(TRACE);
    await shows('.flame button', 'Sage\nLinear ×3');
    await page.locator('.flame button').last().click();
    await shows('.flame button', /^Linear ×3$/);
    const zoomed = await page.locator('.flame').innerText();
    await page.getByLabel('Step without the profiler').fill('20.7ms');
    await page.keyboard.press('Enter');
    await shows('.title', '20.7 ms without the profiler');
    expect(await page.locator('.flame').innerText()).toBe(zoomed);
    await click('Whole model');
    await shows('.flame button', /^Sage/);
    await page.locator(`${section('Memory')} .layer.matrix`).hover({ force: true });
    await shows('.tip', /activations: [\d.]+ GiB/);
  });
});
