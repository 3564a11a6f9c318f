// The formats, in the order in which they are tried. The heavier readers are loaded only for their own files.
import { chromeTrace } from './chrome/chrome-trace.ts';
import type { Format } from './reader.ts';

const ncuReport: Format = {
  accepts: (head) => head.startsWith('NVR\0'),
  createReader: async () => (await import('./ncu/report-file.ts')).createReportReader(),
};

const nsysExport: Format = {
  accepts: (head) => head.startsWith('SQLite format 3\0'),
  createReader: (source) => ({
    seeks: true,
    push: () => {},
    async finish() {
      const { readSqliteExport } = await import('./nsys/sqlite-export.ts');
      const file = await source.randomAccess();
      return readSqliteExport(file, source.sqliteWasm).finally(() => file.close());
    },
  }),
};

const textExport: Format = {
  accepts: (head) =>
    head.trim() !== '' && !head.slice(0, 1024).includes('\0') && !head.startsWith('version https://git-lfs'),
  createReader: async (source) => (await import('./text/text-formats.ts')).createTextReader(source),
};

export const TRACE_FORMATS: readonly Format[] = [nsysExport, chromeTrace];
export const PROFILE_FORMAT_READERS: readonly Format[] = [ncuReport, ...TRACE_FORMATS, textExport];
