// Whether the page stays responsive: the time between frames under load, over that of the idle page in the same run.
//   npx tsx bench/page.ts [MEGABYTES]
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { digits } from '../src/core/format.ts';
import { median } from '../src/core/numbers.ts';
import { launchChromium } from '../test/support/browser.ts';
import { largeTrace } from './large-trace.ts';

const trace = largeTrace(Number(process.argv[2] ?? 300));
const browser = await launchChromium();
const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
await page.goto(pathToFileURL(resolve('dist/page.html')).href);
await page.evaluate('window.times = []; (function tick(ms) { times.push(ms); requestAnimationFrame(tick); })(0)');

async function frameGapsMs(work: () => Promise<unknown>): Promise<number[]> {
  await page.evaluate('times.length = 0');
  await work();
  await page.waitForTimeout(50);
  return page.evaluate('times.slice(1).map((ms, index) => ms - times[index])');
}

const idleMs = median(await frameGapsMs(() => page.waitForTimeout(1000)));
async function measure(what: string, work: () => Promise<unknown>): Promise<void> {
  const gapsMs = await frameGapsMs(work);
  console.log(
    `${what}: median ${digits(median(gapsMs) / idleMs)}× an idle frame, worst ${digits(Math.max(...gapsMs) / idleMs)}×`,
  );
}

/** A key for each frame, as when one is held down. */
const holding = (selector: string, keys: readonly string[]) => () =>
  page.evaluate(`(async () => {
    const target = document.querySelector('${selector}');
    target.scrollIntoView();
    for (const key of ${JSON.stringify(keys.flatMap((key) => Array(12).fill(key)))}) {
      target.dispatchEvent(new KeyboardEvent('keydown', { key }));
      await new Promise(requestAnimationFrame);
    }
  })()`);

await measure('Loading', async () => {
  await page.locator('.top input').setInputFiles(trace);
  await page.locator('canvas').waitFor({ timeout: 600_000 });
});
await measure('Zooming and panning', holding('canvas', ['0', 'w', 'd', 'w', 's', 's']));
await measure('Selecting kernels', holding('[role=grid]', ['ArrowDown', 'PageDown']));
await browser.close();
