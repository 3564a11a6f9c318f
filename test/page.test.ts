// The built page in a real Chromium, from file://. Every test also fails on a console error or a request.
import { readFileSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { hasBrowser, hasSamples, SAMPLES, saved, scratch, warpsight } from './support/environment.ts';
import { choose, click, drop, open, page, section, shows, useChromium } from './support/page.ts';
import { smallTrace } from './support/small-files.ts';
import { fp32, TraceBuilder } from './support/trace-builder.ts';

const LLAMA = 'examples/llama-1b-train.json.gz';
const COUNTERS = 'test/data/bank-conflicts.ncu-rep.gz';

test('the page without data is under 3 MB', () => expect(statSync('dist/page.html').size).toBeLessThan(3e6));

test('ui writes a copy of the page', () => {
  expect(warpsight('ui', '--out', join(scratch, 'copy.html')).status).toBe(0);
  expect(readFileSync(join(scratch, 'copy.html')).equals(readFileSync('dist/page.html'))).toBe(true);
});

describe.skipIf(!hasBrowser())('in Chromium', () => {
  useChromium();
  const figures = () => page.locator('.figures b').allInnerTexts();
  const rowTexts = () => page.locator('.kernels tr[id]').allInnerTexts();
  const pixels = () => page.locator('canvas').evaluate((canvas) => canvas.toDataURL());

  test('a dropped trace gives the findings of the command line, with code to copy', async () => {
    await open();
    await drop(LLAMA);
    const { findings, kernels } = warpsight('analyze', LLAMA, '--json').json();
    await shows('.finding h3', findings.map(({ title }, index) => `${index + 1}. ${title}`).join('\n'));
    expect(warpsight('analyze', LLAMA).stdout).toContain(await page.locator('.won').first().innerText());
    await click('Copy');
    expect(await page.evaluate(() => navigator.clipboard.readText())).toBe(findings[0].code.join('\n'));
    await shows(section('Kernels'), `${kernels.length} of ${kernels.length}`);

    await page.getByRole('searchbox').fill('nvjet');
    await page.locator('.finding').nth(1).getByRole('button', { name: /^Mark/ }).click();
    await shows('.kernels tr[aria-selected=true]', /_foreach_/);
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(1024);

    await page.getByLabel('Step without the profiler').fill('190 ms');
    await page.keyboard.press('Enter');
    await shows('.title', '190 ms without the profiler');
  });

  test('a selection in the timeline, the roofline or the table shows in the others', async () => {
    await open();
    await drop(saved('small.json', smallTrace().text()));
    // Of 4 ms, 1 is idle, 2 use half the SMs and 1 uses all.
    await shows('output', /GPU idle 2[56]%, SM efficiency (49|50)%/);
    await shows(section('Where a step goes'), /idle\s+1\.0\d ms/);
    const { width } = await page.locator('canvas').boundingBox();
    await page.locator('canvas').click({ position: { x: 0.93 * width, y: 220 } });
    await shows('.panel', /aten::add/);
    await shows('.kernels tr[aria-selected=true]', /add/);
    expect(await page.locator('.chosen .streaming').count()).toBe(1);

    const before = await pixels();
    await page.locator('.dot.matrix').click({ force: true });
    await shows('.panel', /nvjet_product[\s\S]*Wave 1: 66 blocks/);
    expect(await pixels()).not.toBe(before);

    await page.getByRole('grid').focus();
    await page.keyboard.press('ArrowDown');
    await shows('.panel', /aten::add/);
    await page.locator('canvas').focus();
    await page.keyboard.press('0');
    await shows('output', /^16\.\d ms in view/);
    await page.keyboard.press('n');
    await shows('output', /^4\.0\d ms in view.*launch \d of 4/);
    await page.keyboard.press('w');
    await shows('output', /^2\.4\d ms in view/);
    await page.keyboard.press('Escape');
    await expect.poll(() => page.locator('.panel').count()).toBe(0);
  });

  test('a kernel opens in the explorers', async () => {
    await open();
    await drop(saved('small.json', smallTrace().text()));
    await page.getByRole('searchbox').fill('nvjet');
    await page.locator('#kernel-0').click();
    await shows(section("One SM's warp slots"), '4 of 64 slots');
    await page.getByRole('link', { name: 'Explore its launch' }).click();
    await shows('.figures', /50%\s+66 SMs idle/);
    await page.goBack();
    await shows(section('Kernels'), '1 of 2');
    await page.getByRole('link', { name: 'Explore its product' }).click();
    await shows('figcaption', 'The output, 4096×8192');
  });

  test('10,000 kernels are searched and sorted with few rows in the document', async () => {
    const trace = new TraceBuilder().step((step) => {
      for (let index = 0; index < 10_000; index++) step.kernel(`work_${index}_`, 10 + index);
    });
    await open();
    await drop(saved('many.json.gz', gzipSync(trace.text())));
    await shows('#kernel-0', 'work_9999_');
    expect((await rowTexts()).length).toBeLessThan(50);
    await page.locator('.kernels').evaluate((box) => box.scrollTo(0, box.scrollHeight));
    await shows('#kernel-9999', 'work_0_');
    await click('time');
    await click('time');
    await expect.poll(async () => (await rowTexts())[0]).toMatch('work_0_');
    await page.getByRole('searchbox').fill('WORK_123');
    await shows(section('Kernels'), '11 of 10,000');
  });

  test('an Nsight Compute report shows its counters, and each field explains itself', async () => {
    await open();
    await drop(COUNTERS);
    await page.locator('#kernel-0').click();
    await shows(section('Counters'), /L1\s+87%/);
    await shows(section("One SM's warp slots"), '64 of 64 slots');
    expect(await page.locator('.panel .curve').count()).toBe(3);
    expect(await page.locator(':is(.panel dt, .kernels th) > :not([aria-description])').allInnerTexts()).toEqual([]);
    await page.locator('.panel').getByText('long_scoreboard').focus();
    await shows('[role=tooltip]', /waits for a load/);
  });

  test.skipIf(!hasSamples())('SQLite and the demangler run in the worker', async () => {
    await open();
    for (const file of ['nsys-sqlite/rtx3060-2025.5-graph.sqlite.gz', 'ptxas/generated-13.0-multiarch.log']) {
      const { kernels } = warpsight('analyze', `${SAMPLES}/public/${file}`, '--json').json();
      await choose('Open…', `${SAMPLES}/public/${file}`);
      await shows('h1', basename(file));
      await shows('#kernel-0', kernels[0].shortName.split('<')[0]);
      await shows(section('Kernels'), `of ${kernels.length}`);
    }
    const log = `${SAMPLES}/measured/counters/planted.ptxas.log`;
    await drop(log, saved('again.log', readFileSync(log)));
    await shows('h1', '0 compiled kernels changed');
  });

  test('a bad file names its cause and leaves the open report; a cut one warns', async () => {
    await open();
    const whole = readFileSync(LLAMA);
    await drop(saved('cut.json.gz', whole.subarray(0, 0.9 * whole.length)));
    await shows(section('Notes'), /cut short/);
    for (const [content, cause] of [
      ['', /it is empty/],
      ['Dear diary', /it is not a PyTorch/],
      ['NVIDIA Tegra Profiler Report 1', /nsys export/],
    ]) {
      await drop(saved('bad.json', content));
      await shows('[role=alert]', cause);
    }
    await shows('h1', 'cut.json.gz');
  });

  test('hostile names stay text, in a written page and in a dropped file', async () => {
    const name = '</script><img src=x onerror=alert(1)><!--$&';
    const trace = saved('<b>.json', new TraceBuilder().step((step) => step.run(name, [fp32(8)], name, 500)).text());
    const written = join(scratch, 'hostile.html');
    expect(warpsight('analyze', trace, '--html', written).status).toBe(0);
    await open('', written);
    await page.locator('#kernel-0').click();
    await shows('.panel', name);
    await page.locator('canvas').hover({ position: { x: 300, y: 220 } });
    await drop(trace);
    await page.getByLabel('Step without the profiler').waitFor();
    await shows('#kernel-0', name);
    await shows('h1', '<b>.json');
    expect(await page.locator('img, h1 b').count()).toBe(0);
  });

  test('before and after sit side by side, written by diff or dropped together', async () => {
    const [before, after] = [
      saved('before.json', smallTrace(2000).text()),
      saved('after.json', smallTrace(1000).text()),
    ];
    const written = join(scratch, 'diff.html');
    warpsight('diff', before, after, '--html', written);
    await open('', written);
    await shows('h1', 'Step time: faster');
    await shows(section('Per step, by op'), /faster\s+-1 ms\s+2 ms\s+1 ms\s+mm/);
    await click('Swap before and after');
    await shows('h1', 'Step time: slower');
    await click('Open its report');
    await shows('output', /^3\.0\d ms in view/);
    await drop(after, before);
    await shows(section('Before'), 'before.json');
  });

  test('the launch sliders give the worked examples, and the address keeps them', async () => {
    await open('#launch');
    const set = async (values) => {
      for (const [name, value] of Object.entries(values))
        await page.getByRole('textbox', { name, exact: true }).fill(String(value));
    };
    const slide = async (name, key, times) => {
      for (let count = 0; count < times; count++) await page.getByRole('slider', { name }).press(key);
    };
    await shows('.figures', '32 warps');
    await slide('Registers', 'ArrowLeft', 32);
    await shows('.figures', '64 warps');
    await slide('Block size', 'Home', 1);
    await shows('.figures', /50%\s+32 warps, limited by block slots/);
    await set({ 'Block size': 256, 'Shared bytes': 102_400 });
    await shows('.figures', /25%\s+16 warps, limited by shared memory/);

    await page.getByLabel('GPU', { exact: true }).selectOption('a100-sxm-80gb');
    await set({ Blocks: 512, 'Block size': 128, Registers: 122, 'Shared bytes': 12_544 });
    await expect.poll(figures).toEqual(['100%', '1.19', '25%']);
    await set({ Blocks: 64 });
    await shows('.figures', /59%\s+44 SMs idle/);
    await slide('Blocks', 'ArrowLeft', 14);
    await expect.poll(() => page.url()).toMatch(/blocks=50\b/);
    await page.reload();
    await shows('.figures', /46%\s+58 SMs idle/);
    await set({ 'Block size': 2048 });
    await shows('[role=alert]', /cannot run/);
  });

  test('the GEMM explorer follows its sizes, and refuses what the card lacks', async () => {
    await open('#gemm?m=4096&n=50257&k=768');
    const { tiling, predictedUs } = warpsight('gemm', 'plan', '4096x50257x768', '--gpu', 'h100', '--json').json();
    await shows(
      'figcaption',
      `${tiling.tiles.toLocaleString('en')} block tiles of ${tiling.blockTile.slice(0, 2).join('×')}`,
    );
    expect(Number.parseFloat((await figures())[0])).toBeCloseTo(predictedUs / 1000, 1);
    await page.getByRole('textbox', { name: 'N', exact: true }).fill('50304');
    await shows('.figures', /cuBLAS\s+4\d\d us/);
    const stairs = await page.locator('.curve').getAttribute('d');
    await page.getByLabel('Along').selectOption('k');
    await expect.poll(() => page.locator('.curve').getAttribute('d')).not.toBe(stairs);
    await page.getByLabel('Type').selectOption('fp8');
    await page.getByLabel('GPU', { exact: true }).selectOption('a100-sxm-80gb');
    await shows('[role=alert]', /has no fp8/);
  });

  test('the SM steps and plays, and shows divergence and stalls', async () => {
    await open('#sm?kernel=branch-divergent&cycle=100');
    await shows('.scheduler', /(: (fp32|integer|branch)\s+16 of 32 lanes[\s\S]*){4}/);
    await click('Step');
    await shows('.cycle', 'cycle 101');
    await click('Play');
    await shows('.cycle', /cycle (10[4-9]|1[1-9]\d)/);
    await click('Pause');
    await page.getByRole('link', { name: 'Few warps wait for memory' }).click();
    await page.getByRole('slider', { name: 'Cycle' }).fill('300');
    await shows('.scheduler', /(no warp is ready[\s\S]*long_scoreboard[\s\S]*){4}/);
  });

  test.each(['#launch?blocks=x&gpu=%3Cb%3E', '#gemm?m=1e99', '#sm?kernel=constructor', '#sm?stages=0'])(
    'the address %s is refused in words',
    async (hash) => {
      await open(hash);
      await shows('[role=alert]', /unknown GPU|must be a whole number|no kernel is called|1 or more/);
    },
  );

  test('the theme changes the page and its canvas', async () => {
    await open('#sm');
    const background = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
    const [light, drawn] = [await background(), await pixels()];
    await click('Dark');
    await expect.poll(background).not.toBe(light);
    await expect.poll(pixels).not.toBe(drawn);
  });
});
