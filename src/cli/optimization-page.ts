// The result of `optimize` as a page, in its folder.
import { existsSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Optimization } from '../result/optimization.ts';
import type { Analysis } from '../session/analysis.ts';
import { printNote } from './output.ts';
import { pageWith } from './page.ts';
import { readProfiles } from './reading.ts';

export const OPTIMIZATION_PAGE = 'speedups.html';

/** The first rank stands for a job. A failure costs only the page, since the search may have taken many minutes. */
export async function writeOptimizationPage(folder: string, optimization: Optimization): Promise<boolean> {
  const { tracesIn } = await import('../trial/record.ts');
  const html = join(folder, OPTIMIZATION_PAGE);
  try {
    const analyses: Analysis[] = [];
    for (const name of ['trace-before', 'trace-after'].filter((each) => existsSync(join(folder, each)))) {
      const traces = (await tracesIn(join(folder, name))).sort();
      const { files: _, ...analysis } = await readProfiles(traces.slice(0, 1), {}, { html });
      analyses.push({ ...analysis, label: name });
    }
    await writeFile(html, await pageWith({ analyses, optimization }));
    return true;
  } catch (error) {
    printNote(`${OPTIMIZATION_PAGE} was not written: ${(error as Error).message}`);
    return false;
  }
}
