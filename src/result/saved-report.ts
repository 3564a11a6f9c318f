// A report saved with --json is an input too.
import { InputError } from '../core/input-error.ts';
import { parseJson, validated } from '../core/json-file.ts';
import { concatBytes } from '../core/text.ts';
import type { Format } from '../profile/readers/reader.ts';
import type { Report } from './report.ts';
import { upgradeReport } from './upgrade.ts';

const MAX_REPORT_BYTES = 256 * 2 ** 20;

async function parseReport(bytes: Uint8Array): Promise<Report> {
  const value = parseJson(new TextDecoder().decode(bytes)) as { schemaVersion?: unknown; form?: unknown };
  if (value.form === 'brief')
    throw new InputError('it is a brief report, which cannot be read again; save one with --json alone');
  if (typeof value.schemaVersion === 'number' && value.schemaVersion > 1)
    throw new InputError(`it is a report of schema version ${value.schemaVersion}, which needs a later warpsight`);
  upgradeReport(value);
  return validated((await import('./report-schema.ts')).reportSchema, value);
}

export const savedReport: Format<Report> = {
  accepts: (head) => /^\s*\{/.test(head) && /"generator"\s*:\s*"warpsight"/.test(head),
  createReader() {
    const chunks: Uint8Array[] = [];
    let length = 0;
    return {
      push(chunk) {
        length += chunk.length;
        if (length > MAX_REPORT_BYTES)
          throw new InputError(`a report may have ${MAX_REPORT_BYTES / 2 ** 20} MiB at most`);
        chunks.push(new Uint8Array(chunk));
      },
      finish: () => parseReport(concatBytes(chunks)),
    };
  },
};
