// What differs between browsers: editing a field key by key, the focus, and reading dropped files in a worker.
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { gzipSync } from 'node:zlib';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { available } from './support/environment.ts';
import { nsysExport } from './support/nsys-export.ts';
import { rankTrace, smallTrace, tarOf, zipOf } from './support/small-files.ts';
import { type Driver, ENGINES, isInstalled, Key, startDriver } from './support/webdriver.ts';

const PAGE = pathToFileURL(resolve('dist/page.html')).href;

for (const [name, engine] of Object.entries(ENGINES))
  describe.skipIf(!available(`${engine.needs.join(' and ')} on the PATH`, isInstalled(engine)))(`in ${name}`, () => {
    let browser: Driver;
    beforeAll(async () => {
      browser = await startDriver(engine);
      await browser.goTo(PAGE);
      await vi.waitUntil(() => textOf('h1'), 30_000);
    });
    afterAll(() => browser?.quit());

    const textOf = (selector) =>
      browser.run((all) => [...document.querySelectorAll(all)].map((each) => each.textContent).join('\n'), selector);
    const shows = (selector, text) => expect.poll(() => textOf(selector), { timeout: 30_000 }).toMatch(text);
    const focused = () => browser.run(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);
    const focusField = (label) =>
      browser.run((named) => document.querySelector(`[type=text][aria-label="${named}"]`).focus(), label);

    async function visit(hash, heading) {
      await browser.run((to) => location.assign(to), hash);
      await shows('h1', heading);
    }

    async function retype(label, keys) {
      await focusField(label);
      await browser.withControl('a');
      await browser.type(keys);
    }

    async function tabTo(label) {
      for (let count = 0; count < 80 && !label.test(await focused()); count++) await browser.type(Key.tab);
      expect(await focused()).toMatch(label);
    }

    const drop = (files) =>
      browser.run(
        (dropped) => {
          const dataTransfer = new DataTransfer();
          for (const [path, base64] of dropped)
            dataTransfer.items.add(new File([Uint8Array.from(atob(base64), (c) => c.charCodeAt(0))], path));
          document.body.dispatchEvent(new DragEvent('drop', { dataTransfer, bubbles: true, cancelable: true }));
        },
        Object.entries(files).map(([path, content]) => [path, Buffer.from(content).toString('base64')]),
      );

    test('a field keeps its text through every key, and says what it was taken for', async () => {
      await visit('#launch', 'Launch');
      await retype('Blocks', '16x32x1');
      await retype('Shared bytes', '12.25 KiB');
      await shows('.taken', /= 512[\s\S]*= 12,544/);
      await shows('.waves', 'Wave 1: 512 blocks');
      await retype('Registers', `1.5${Key.tab}`);
      await shows('[role=alert]', 'Registers "1.5" must be a whole number');

      await visit('#gemm', 'Matrix product');
      await focusField('M');
      await browser.type(`${Key.home}${Key.delete}8`);
      await shows('figcaption', 'The output, 8096×4096');
      await focusField('K');
      await browser.type(Key.end + Key.backspace.repeat(4) + Key.tab);
      await shows('.refused', 'K is empty');
    });

    test('a product that is pasted into one field sets all three', async () => {
      await visit('#gemm?k=512x50257x768', 'Matrix product');
      await shows('.refused', 'must be a whole number');
      await focusField('K');
      for (const key of 'ax') await browser.withControl(key);
      await focusField('N');
      for (const key of 'av') await browser.withControl(key);
      await expect.poll(() => browser.run(() => location.hash), { timeout: 30_000 }).toMatch(/k=768&m=512&n=50257$/);
    });

    test('dropped archives, counters, SQLite and gzip of several members are read', async () => {
      const ranks = { 'run/a.json': rankTrace(0), 'run/b.json': rankTrace(1) };
      for (const [path, bytes] of [
        ['job.zip', await zipOf(ranks)],
        ['job.tgz', gzipSync(await tarOf(ranks))],
      ]) {
        await drop({ [path]: bytes });
        await shows('.title', new RegExp(`${path}.*2 ranks`));
      }
      // Dropped on a report, counters would join it.
      await visit('#launch', 'Launch');
      await drop({ counters: readFileSync('test/data/bank-conflicts.ncu-rep.gz') });
      await shows('#kernel-0', 'bank');
      const launch = {
        start: 1000,
        end: 9000,
        deviceId: 0,
        streamId: 7,
        correlationId: 1,
        demangledName: 1,
        shortName: 1,
      };
      const tables = { StringIds: [{ id: 1, value: 'from_sqlite' }], CUPTI_ACTIVITY_KIND_KERNEL: [launch] };
      await drop({ 'export.sqlite': readFileSync(nsysExport(tables)) });
      await shows('#kernel-0', 'from_sqlite');
      const text = smallTrace().text();
      await drop({ 'parts.gz': Buffer.concat([gzipSync(text.slice(0, 900)), gzipSync(text.slice(900))]) });
      await shows('.title', /parts\.gz.*4 steps/);
    });

    test('a report, its panel and an explorer are used by keyboard alone', async () => {
      await drop({ 'small.json': smallTrace().text() });
      await shows('h1', 'small.json');
      await tabTo(/^Step without/);
      await browser.type(`3,9 ms${Key.enter}`);
      await shows('.title', '3.9 ms without the profiler');
      await tabTo(/^Kernels; /);
      await browser.type(Key.down);
      await shows('.panel', 'nvjet_product');
      await browser.type(Key.enter);
      await tabTo(/^Explore its launch$/);
      await browser.type(Key.enter);
      await shows('.figures', '66 SMs idle');
      await tabTo(/^Blocks$/);
      await browser.type(Key.escape);
      await browser.run(() => history.back());
      await expect.poll(focused, { timeout: 30_000 }).toBe('Explore its launch');
      await browser.type(Key.escape);
      await shows('.panel', /^$/);
      expect(await focused()).toMatch(/^Kernels; /);
    });
  });
