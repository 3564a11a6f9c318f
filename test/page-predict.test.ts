import { describe, expect, test } from 'vitest';
import { hasBrowser, scratch, warpsight } from './support/environment.ts';
import { click, drop, open, page, section, shows, useChromium } from './support/page.ts';

const EXAMPLE = 'examples/llama-1b-train.json.gz';
const SECTION = section('On another card');

describe.skipIf(!hasBrowser())('predictions on the page', () => {
  useChromium();

  test('are those of the command, for what is typed', async () => {
    const printed = warpsight('predict', EXAMPLE, '--on', 'h200', '--batch', '4:8').stdout;
    const [, step] = /h200-sxm +8 +(\d+ ms)/.exec(printed);
    await open();
    await drop(EXAMPLE);
    await page.getByLabel('Cards', { exact: true }).fill('h2000');
    await shows(SECTION, 'unknown GPU');
    expect(await page.getByRole('button', { name: 'Predict', exact: true }).isDisabled()).toBe(true);
    await page.getByLabel('Cards', { exact: true }).fill('H200=$3.50');
    await page.getByLabel('Add a card').selectOption('b200');
    await page.getByLabel('Batch sizes').fill('4:8');
    await click('Predict');
    await shows(SECTION, new RegExp(`h200-sxm\\s+8\\s+${step}[\\s\\S]*b200[\\s\\S]*unchecked`));
  }, 60_000);

  test('lead a page that the command wrote', async () => {
    warpsight('predict', EXAMPLE, '--on', 'h200', '--html', `${scratch}/predicted.html`);
    await open('', `${scratch}/predicted.html`);
    await shows('section >> nth=0', /On another card[\s\S]*h200-sxm/);
  }, 60_000);
});
