import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import type { Browser } from 'playwright-core';

export const programPath = (...names: string[]): string | undefined =>
  (process.env.PATH ?? '')
    .split(delimiter)
    .flatMap((folder) => names.map((name) => join(folder, name)))
    .find(existsSync);

export const chromiumPath = (): string | undefined => programPath('chromium', 'chromium-browser', 'google-chrome');

/** The headless shell opens a page in a quarter of the time, since it draws no window around it. */
export const launchChromium = async (): Promise<Browser> =>
  (await import('playwright-core')).chromium.launch({
    executablePath: programPath('chromium-headless-shell') ?? chromiumPath(),
  });
