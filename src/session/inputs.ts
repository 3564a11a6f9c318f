// What one file holds: a profile, or a report that was saved.
import { InputError } from '../core/input-error.ts';
import { type DiagnoseOptions, type DiagnosisListener, diagnose } from '../diagnose/diagnose.ts';
import type { Profile, Warning } from '../profile/profile.ts';
import { readAs } from '../profile/read-profile.ts';
import { PROFILE_FORMAT_READERS, TRACE_FORMATS } from '../profile/readers/index.ts';
import type { ByteSource, Format } from '../profile/readers/reader.ts';
import type { Report } from '../result/report.ts';
import { savedReport } from '../result/saved-report.ts';

export type Input = Profile | Report;

export const readInput = (source: ByteSource): Promise<Input> =>
  readAs<Input>(source, [savedReport, ...PROFILE_FORMAT_READERS]);

/** It reads only the first bytes. */
async function beginsLike(source: ByteSource, formats: readonly Format<Input>[]): Promise<boolean> {
  const accepts = (head: string): boolean => formats.some((format) => format.accepts(head));
  const createReader = () => ({ seeks: true as const, push() {}, finish: () => ({ warnings: [] }) });
  return readAs(source, [{ accepts, createReader }]).then(
    () => true,
    () => false,
  );
}

/** A saved report counts, since it may be that of a rank. */
export const holdsTrace = (source: ByteSource): Promise<boolean> => beginsLike(source, [savedReport, ...TRACE_FORMATS]);
export const holdsSavedReport = (source: ByteSource): Promise<boolean> => beginsLike(source, [savedReport]);

export const isSaved = (input: Input): input is Report => 'generator' in input;
export const isTrace = (input: Input): boolean => (isSaved(input) ? input.hasTimeline : input.records.length === 0);

export const withWarnings = (report: Report, warnings: readonly Warning[]): Report => ({
  ...report,
  warnings: [...warnings, ...report.warnings],
});

/** The report on one trace and its evidence, or a saved report as it stands. */
export function reportOn(inputs: readonly Input[], options: DiagnoseOptions, listener?: DiagnosisListener): Report {
  const saved = inputs.find(isSaved);
  if (!saved) return diagnose(inputs as readonly Profile[], options, listener);
  if (options.onReplay) throw new InputError('a saved report holds no events to predict from; give its trace');
  if (inputs.length > 1 || options.shapesFrom)
    throw new InputError('a saved report cannot be joined with other files; analyse its profile again');
  const { gpu, device, stepTimeUs } = options;
  const differs = (asked: unknown, recorded: unknown): boolean => asked !== undefined && asked !== recorded;
  if (
    differs(gpu?.id, saved.device.gpu) ||
    differs(device, saved.device.index) ||
    differs(stepTimeUs, saved.steps.unprofiledUs)
  )
    throw new InputError(
      'a saved report cannot take another --gpu, --device or --step-time; analyse its profile again',
    );
  return saved;
}
