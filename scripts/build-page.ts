// Bundles src/web into dist/page.html: one file whose policy lets it run its own script and load nothing.
import { createHash } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import { Rolldown } from 'tsdown';
import { DATA_ELEMENT_ID } from '../src/report/page-data.ts';
import { collectLicences, licenceText } from './licences.ts';

// The page is passed around alone, so it carries the licences of what it bundles.
const notices = new Map<string, string>();

async function bundle(input: string): Promise<string> {
  const build = await Rolldown.rolldown({
    input,
    platform: 'browser',
    plugins: [collectLicences(notices)],
    tsconfig: 'src/web/tsconfig.json',
    moduleTypes: { '.wasm': 'binary' },
    // SQLite only derives paths from it, which are never fetched.
    transform: { define: { 'import.meta.url': '"file:///"' } },
  });
  const { output } = await build.generate({ format: 'iife', minify: true, codeSplitting: false });
  return output[0].code;
}

const [code, worker] = await Promise.all([bundle('src/web/main.tsx'), bundle('src/web/worker/main.ts')]);
// A comment's opening changes how a script element is parsed. It can stand only in a string or a pattern, so it is escaped.
const page = code.replaceAll('<!--', '\\x3c!--');
if (/<\/script/i.test(page)) throw new Error("the page's code would end its own element");
const style = ['theme', 'layout', 'report', 'opening', 'model', 'source', 'serving', 'predictions', 'explorer']
  .map((name) => readFileSync(`src/web/styles/${name}.css`, 'utf8'))
  .join('');
const hash = createHash('sha256').update(page).digest('base64');
writeFileSync(
  'dist/page.html',
  `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'sha256-${hash}' 'wasm-unsafe-eval'; worker-src blob:; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'">
<link rel="icon" href="data:,">
<title>warpsight</title>
<style>${style}</style>
</head>
<body>
<noscript>This page needs JavaScript.</noscript>
<div id="app"></div>
<script id="${DATA_ELEMENT_ID}" type="application/gzip"></script>
<script id="worker" type="application/gzip">${gzipSync(worker).toString('base64')}</script>
<script id="licences" type="text/plain">${licenceText(notices)}</script>
<script>${page}</script>
</body>
</html>
`,
);
// The command line bundles only SQLite, which is among these too.
writeFileSync('dist/LICENSES.txt', licenceText(notices));
