// The built page, which ships beside the command, with a result inside.
import { readFile } from 'node:fs/promises';
import { basename } from 'node:path';
import { gzipSync } from 'node:zlib';
import { type Analysis, analysisOf } from '../diagnose/analysis.ts';
import type { DiagnoseOptions } from '../diagnose/diagnose.ts';
import { withInputs } from '../node/analyze-file.ts';
import { DATA_ELEMENT_ID, encodePageData, type PageData } from '../report/page-data.ts';

export const PAGE_URL = new URL('./page.html', import.meta.url);

/** Only a page needs the timeline's events. */
export const analyzeForOutput = (
  paths: readonly string[],
  options: DiagnoseOptions,
  outputs: { readonly html?: string },
): Promise<Analysis> =>
  withInputs(paths, (inputs) =>
    analysisOf(paths.map((path) => basename(path)).join(' + '), inputs, options, outputs.html !== undefined),
  );

export async function pageWith(data: PageData): Promise<string> {
  const opening = `<script id="${DATA_ELEMENT_ID}" type="application/gzip">`;
  const encoded = gzipSync(encodePageData(data), { level: 3 }).toString('base64');
  return (await readFile(PAGE_URL, 'utf8')).replace(opening, () => opening + encoded);
}
