// Sets of files, settings and the user's place on the page, and its pictures at their edges.
import { mkdirSync, readFileSync, utimesSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { hasBrowser, saved, scratch, warpsight } from './support/environment.ts';
import { choose, click, drop, open, page, section, shows, troubles, useChromium } from './support/page.ts';
import { COMPILER_LOG, rankTrace, smallTrace } from './support/small-files.ts';
import { fp32, TraceBuilder } from './support/trace-builder.ts';

const before = saved('run.before.json', smallTrace(2000).text());
const after = saved('run.after.json', smallTrace(1000).text());
const unnamedCard = saved('unnamed.json', smallTrace(2000, { deviceProperties: [] }).text());
const log = saved('build.log', COMPILER_LOG);

function folderOf(name, files) {
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(scratch, name, path)), { recursive: true });
    saved(join(name, path), text);
  }
  return join(scratch, name);
}

describe.skipIf(!hasBrowser())('in Chromium', () => {
  useChromium();
  const stepTime = () => page.getByRole('textbox', { name: 'Step without the profiler' });
  const card = () => page.getByRole('combobox', { name: 'Card', exact: true });

  /** Until the returned function is called, new workers get no work, as if their files were large. */
  async function holdWork() {
    await page.evaluate(() => {
      const { postMessage } = Worker.prototype;
      const held = [];
      Worker.prototype.postMessage = function (message) {
        held.push([this, message]);
      };
      window.release = () => {
        Worker.prototype.postMessage = postMessage;
        for (const [worker, message] of held) worker.postMessage(message);
      };
    });
    return () => page.evaluate(() => window.release());
  }

  test('a pair has one order, however it is opened, and a log is not guessed onto a side', async () => {
    await open();
    await drop(after);
    await choose('Compare with…', before);
    await shows('.compare .title', /faster\s+From run.before.json to run.after.json, in the order that their names/);
    const [older, newer] = [saved('z.json', readFileSync(before)), saved('a.json', readFileSync(after))];
    utimesSync(older, 1e9, 1e9);
    await drop(log, newer, older);
    await shows('.compare .title', /faster\s+From z.json to a.json, the older file first/);
    await shows('[role=alert]', 'build.log');
    await click('Open its report');
    await choose('Add files…', log);
    await shows('h1', 'z.json + build.log');
    await click('Remove build.log');
    await shows('h1', /^z.json$/);
    await click('Close this one');
    await shows('h1', /^a.json$/);
  });

  test('a dropped log joins the open report, and its date does not order a pair', async () => {
    const [first, second] = [saved('run1.json', readFileSync(before)), saved('run2.json', readFileSync(after))];
    utimesSync(first, 1e9, 1e9);
    utimesSync(second, 1e9 + 600, 1e9 + 600);
    await open();
    await drop(first);
    await shows('h1', 'run1.json');
    await drop(log);
    await shows('h1', 'run1.json + build.log');
    await choose('Compare with…', second);
    await shows('.compare .title', /faster\s+From run1.json \+ build.log to run2.json/);
  });

  test("a graph's eager twin gives it shapes, unless the user asks to compare them", async () => {
    await open();
    await drop('examples/decode-eager.json.gz', 'examples/decode-graph.json.gz');
    await shows('h1', /^decode-graph.json.gz$/);
    await shows(section('Inside graphs'), 'from an eager run');
    await click('Compare the two instead');
    await shows('.compare .title', /decode-eager.*decode-graph|decode-graph.*decode-eager/);
  });

  test('the answer comes first, and links lead to the rest', async () => {
    await open();
    await drop('examples/llama-1b-train.json.gz');
    await shows('.headline', /What limits it\s+The kernels[\s\S]*The first change saves\s+\d+%/);
    const topOf = async (selector) => (await page.locator(selector).first().boundingBox()).y;
    const tops = await Promise.all(['.headline', '.finding', 'canvas', '.settings', '.kernels'].map(topOf));
    expect(tops).toEqual(tops.toSorted((a, b) => a - b));
    expect(tops[2]).toBeLessThan(800);
    const arrivesAt = (title) =>
      expect.poll(async () => Math.abs((await topOf(section(title))) - 100)).toBeLessThan(40);
    await click('Go to Kernels');
    await arrivesAt('Kernels');
    await page.locator('#kernel-0').click();
    await click('Show in the timeline');
    await arrivesAt('Timeline');
    await shows('output', /launch \d+ of 32/);
    await page.locator('.finding').nth(1).getByRole('button', { name: /^Mark/ }).click();
    await arrivesAt('Timeline');
  });

  test("a cold pass's saving is a share of the GPU's time, and it has no utilisation", async () => {
    const trace = new TraceBuilder().kernel('fill', 1);
    const square = fp32(4096, 4096);
    for (const _ of [0, 1]) trace.span('overhead', 'Runtime Triggered Module Loading', () => trace.pause(90_000));
    await open();
    await drop(saved('cold.json', trace.run('aten::mm', [square, square], 'sgemm', 2700).text()));
    await shows('.headline', /A cold step[\s\S]*2\.7 ms of work for the GPU[\s\S]*The first change saves\s+[89]\d%/);
    expect(await page.locator('.headline').innerText()).not.toContain('Model FLOPs');
  });

  test('a prediction is saved, and a cancelled one takes its fields back', async () => {
    await open();
    await drop(before);
    await click('Try another card…');
    expect((await card().locator('option').allInnerTexts()).join()).toMatch(/^(?!.*A100).*H100 SXM/);
    const cards = page.getByLabel('Cards', { exact: true });
    await cards.fill('h200, h200');
    await click('Predict');
    await shows('.predictions td:first-child', /^h100-sxm\nh200-sxm$/);
    const release = await holdWork();
    await cards.fill('b200');
    await click('Predict');
    await click('Cancel');
    await release();
    await expect.poll(() => cards.inputValue()).toMatch(/^h200/);
    for (const format of ['JSON', 'Markdown', 'Brief', 'CSV of the prediction']) {
      const [download] = await Promise.all([page.waitForEvent('download'), click(format)]);
      expect(readFileSync(await download.path(), 'utf8'), format).toContain('h200-sxm');
    }
  });

  test('the explorers keep axes and their card, and a change stops the player', async () => {
    await open('#launch?gpu=a100-sxm-80gb&blocks=1x70000x1');
    await shows('[role=alert]', 'grid.y is at most');
    await page.getByRole('textbox', { name: 'Blocks' }).fill('65535x65535');
    await shows('.answer', '4,294,836,225 blocks');
    await page.getByRole('link', { name: 'GEMM', exact: true }).click();
    expect(await page.getByLabel('GPU', { exact: true }).inputValue()).toBe('a100-sxm-80gb');
    for (const text of ['768,768,768', '512\t768\t128', '128 256 512', '512*512*512']) {
      await page.evaluate((copied) => navigator.clipboard.writeText(copied), text);
      await page.getByRole('textbox', { name: 'M', exact: true }).press('ControlOrMeta+v');
      await shows('figcaption', `The output, ${text.split(/\D/).slice(0, 2).join('×')}`);
    }
    await page.getByRole('link', { name: 'SM', exact: true }).click();
    await click('Play');
    await page.getByRole('textbox', { name: 'Stages' }).fill('20');
    await shows('[role=alert]', 'stages must be a whole number from 1 to 16');
    expect(await page.locator('.player .primary').textContent()).toBe('Play');
  });

  test("optimize's folder shows each trial, and both timelines on one scale", async () => {
    const trial = { changes: ['autocast'], reason: null, predictedEarlier: false, numbers: [] };
    const result = {
      ...{ card: 'H100', timedSteps: 20, beforeUs: 4000, afterUs: 3000, numbers: [], startUs: 0 },
      edits: [
        { title: 'Pad', savingUs: null, code: [], sources: [], catch: 'It needs a mask.' },
        { title: 'Saved without a catch', savingUs: null, code: [], sources: [] },
      ],
      left: { idleShare: null, floorShare: null },
      trials: [
        { ...trial, title: 'bf16', verdict: 'kept', stepUs: 3000, predictedSavingUs: 900, measuredSavingUs: 1000 },
        {
          ...trial,
          title: '<b>',
          verdict: 'failed',
          reason: 'no room',
          stepUs: null,
          predictedAlone: [{ title: 'graphs', savingUs: 5 }],
          measuredSavingUs: null,
        },
      ],
      kept: [{ kind: 'autocast', title: 'bf16', byHand: ['with torch.autocast():'] }],
      file: 'out/speedups.py',
    };
    await open();
    await drop(
      folderOf('out', {
        'speedups.json': JSON.stringify(result),
        'speedups.py': '',
        'trace-before/trace.json': readFileSync(before),
        'trace-after/trace.json': readFileSync(after),
      }),
    );
    await shows('.optimized h1', '1.33 times as fast');
    await shows(section('Trials'), /bf16\s+kept\s+3 ms\s+900 us\s+1 ms\s+<b>\s+dropped: no room/);
    await shows(section('Trials'), 'each alone: graphs (5 us)');
    await shows('.optimized .edit', /Pad\s+Catch: It needs a mask\.\s+Saved without a catch\s*$/);
    await shows('.optimized output', /^(4\.0\d ms) in view.*\n\1 in view/);
    // All four steps after take less than one before, and idle for 1 ms of their 3.
    const slow = smallTrace(40_000).text();
    const files = { 'trace-before/trace.json': slow, 'trace-after/trace.json': readFileSync(after) };
    await drop(folderOf('far', { 'speedups.json': JSON.stringify(result), ...files }));
    await shows('.optimized output', /\n42.* in view: GPU idle 3\d%/);
  });

  test('folders are jobs, and a bad rank costs only itself', async () => {
    const text = smallTrace().text();
    await open();
    await drop(folderOf('job', { 'rank-3.json': text, 'deep/rank-7.json': text, 'rank-9.json': '{"traceEvents": [' }));
    await shows(`${section('Ranks')} td:first-child`, /^(3\n7|7\n3)$/);
    await shows(section('Notes'), /Left out job\/rank-9.json/);
    const jobOf = (name, us) => folderOf(name, { 'x.json': rankTrace(0, us), 'y.json': rankTrace(1, us) });
    await drop(jobOf('monday', 2000), jobOf('tuesday', 1000));
    await shows('.compare', /faster[\s\S]*monday[\s\S]*2 ranks[\s\S]*tuesday[\s\S]*2 ranks/);
    await drop(folderOf('node0', { 'x.json': rankTrace(0) }), folderOf('node1', { 'x.json': rankTrace(1) }));
    await shows('.title', /node0 \+ node1\s+.*2 ranks/);
  });

  test('a job shows who waited for whom, and opens any rank, from its files or from a written page', async () => {
    warpsight('analyze', 'examples/ranks', '--html', join(scratch, 'job.html'));
    for (const isWritten of [false, true]) {
      await open('', isWritten ? join(scratch, 'job.html') : undefined);
      if (!isWritten) await drop('examples/ranks');
      const lanes = page.locator('.ranks-timeline canvas');
      // Rank 0's lane is the first, and it waits in the last fifth of each of the two steps.
      await lanes.hover({ position: { x: 64 + 0.9 * ((await lanes.boundingBox()).width - 64), y: 40 } });
      await shows('.tip', /Rank 0: allreduce\s+Waits 2\.\d+ ms for rank 2/);
      await click('Open rank 2');
      await shows('.title p', /rank 2 ·/);
      await shows(section('Timeline'), /in view/);
      await page.getByLabel('Rank', { exact: true }).selectOption('');
      await shows('.title p', /4 ranks/);
      if (!isWritten) await page.context().close();
    }
  });

  test('settings made during work all apply or are all taken back, and the card holds for both sides', async () => {
    await open();
    await drop(unnamedCard);
    for (const isCancelled of [true, false]) {
      await stepTime().waitFor();
      const release = await holdWork();
      await stepTime().fill('3.9ms');
      const { y } = await card().boundingBox();
      await stepTime().press('Enter');
      await card().selectOption('h100-sxm');
      expect((await card().boundingBox()).y).toBe(y);
      if (isCancelled) await click('Cancel');
      await release();
      await page.getByRole('progressbar').waitFor({ state: 'detached' });
      expect([await stepTime().inputValue(), await card().inputValue()]).toEqual(
        isCancelled ? ['', ''] : ['3.9ms', 'h100-sxm'],
      );
    }
    await shows('.title', /H100.*3.9 ms without the profiler/);
    await choose('Compare with…', unnamedCard);
    await shows(section('After'), 'H100');
    await shows(section('Before'), 'H100');
  });

  test('a step time keeps the search, the selection and the zoom, and a refused one leaves Close in reach', async () => {
    await open();
    await drop(before);
    await page.getByRole('searchbox').fill('add');
    await page.locator('#kernel-1').click();
    await click('Zoom in');
    const inView = await page.locator('output').innerText();
    await stepTime().fill('3.9 ms');
    await stepTime().blur();
    await shows('.title', 'without the profiler');
    await shows(section('Kernels'), '1 of 2');
    await shows('.panel', 'aten::add');
    await shows('output', inView);
    await stepTime().fill('3.9 s');
    await stepTime().blur();
    await shows('[role=alert]', 'does not fit');
    await click('Close');
    await shows('.panel', /^$/);
  });

  test('every option of analyze that shapes a report is on the page; a saved report has no fields', async () => {
    const twoDevices = new TraceBuilder().step((step) => step.kernel('k', 900).kernel('k', 500, { device: 1 }));
    await open();
    await drop(saved('two.json', twoDevices.text()));
    await stepTime().waitFor();
    const offered = await page.locator('[data-flag]').evaluateAll((all) => all.map(({ dataset }) => dataset.flag));
    const flags = warpsight('analyze', '--help').stdout.match(/(?<=^ {2})--[\w-]+/gm);
    // The page shows everything in full, has no exit code, and is itself the HTML.
    const needless = [
      '--kernel',
      '--module',
      '--finding',
      '--details',
      '--all',
      '--save',
      '--fail-on',
      '--jobs',
      '--rank',
      '--html',
    ];
    expect(flags.filter((flag) => !offered.includes(flag)).sort()).toEqual(needless.sort());

    await choose('From a file…', 'test/data/h100-calibrated.json');
    await expect.poll(() => card().inputValue()).not.toBe('');
    await page.getByRole('progressbar').waitFor({ state: 'detached' });
    const [download] = await Promise.all([page.waitForEvent('download'), click('JSON')]);
    await download.saveAs(join(scratch, 'saved.json'));
    expect(JSON.parse(readFileSync(join(scratch, 'saved.json'), 'utf8'))).toEqual(
      warpsight('analyze', join(scratch, 'two.json'), '--gpu', 'test/data/h100-calibrated.json', '--json').json(),
    );
    await drop(join(scratch, 'saved.json'));
    await shows('h1', 'saved.json');
    expect(await stepTime().count()).toBe(0);
  });

  test('a reload warns of open files, and keeps the theme', async () => {
    await open();
    await click('Dark');
    await page.reload();
    await drop(before);
    await click('Light');
    await stepTime().waitFor();
    await page.evaluate(() => void setTimeout(() => location.reload()));
    await expect.poll(() => troubles.splice(0)).toEqual(['beforeunload']);
  });

  test('each launch is visited in turn, the page follows the keyboard, and shown words are found', async () => {
    await open();
    await drop(before);
    await page.getByRole('grid').focus();
    await page.evaluate(() => scrollTo(0, 0));
    await page.keyboard.press('End');
    await expect.poll(async () => (await page.locator('#kernel-1').boundingBox()).y).toBeLessThan(800);
    await click('All');
    for (const launch of [1, 2, 3, 4, 1]) {
      await click('Next launch');
      await shows('output', `launch ${launch} of 4`);
    }
    await page.keyboard.press('Escape');
    const verdict = /by design|not the limit|too low/.exec(await page.locator('#kernel-1').innerText())[0];
    await page.getByRole('searchbox').fill(`add ${verdict}`);
    await shows(section('Kernels'), '1 of 2');
  });

  test('pictures agree with the figures at the edges', async () => {
    await open('#gemm?m=2304&n=1600&k=4096');
    await shows('.waves', /one of 132 SMs.*last 12 are left out/);
    const visit = (hash) => page.evaluate((to) => location.assign(to), hash);
    await visit('#gemm?gpu=b200&m=8192&n=8192&k=8192');
    const { tiles } = warpsight('gemm', 'plan', '8192x8192x8192', '--gpu', 'b200', '--json').json().tiling;
    await shows('figcaption', `${tiles.toLocaleString('en')} block tiles`);
    // An H100 holds 1,056 such blocks at once.
    for (const [blocks, waves] of Object.entries({ 1057: '1.0009', 1: '0.000947' })) {
      await visit(`#launch?blocks=${blocks}&registers=32`);
      await shows('.figures b', `\n${waves}\n`);
    }
    // 80 registers for each of 32 threads fit 6 times into a scheduler's 16,384.
    for (const warps of [28, 40]) {
      await visit(`#sm?kernel=copy&bytesPerLoad=16&loadsInFlight=16&warpsPerSm=${warps}`);
      await shows('[role=alert]', '24 warps at most');
      await visit('#launch?blocks=0');
      await shows('[role=alert]', 'Blocks "0" must be 1 or more');
    }
  });

  test('no view is wider than the window, from a phone up', async () => {
    await open();
    await drop(folderOf('ranks', { 'x.json': rankTrace(0), 'y.json': rankTrace(1) }));
    await page.locator('#kernel-0').click();
    await choose('Compare with…', after);
    await shows('h1', 'Step time');
    for (const view of ['Report', 'Compare', 'Launch', 'GEMM', 'SM']) {
      await page.getByRole('link', { name: view, exact: true }).click();
      await shows('[aria-current]', view);
      const overflows = () =>
        [...document.querySelectorAll('html, main, .top nav')].filter((box) => box.scrollWidth > box.clientWidth + 1)
          .length;
      for (const width of [360, 720, 1024]) {
        await page.setViewportSize({ width, height: 800 });
        await expect.poll(() => page.evaluate(overflows), { message: `${view} at ${width}`, timeout: 20_000 }).toBe(0);
      }
    }
  });
});
