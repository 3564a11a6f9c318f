import { InputError } from '../core/input-error.ts';
import type { Profile } from '../profile/profile.ts';
import { PROFILE_READERS, readAs } from '../profile/read-profile.ts';
import type { ByteSource } from '../profile/readers/reader.ts';
import { type DiagnoseOptions, diagnose } from './diagnose.ts';
import type { Report } from './report.ts';
import { savedReport } from './saved-report.ts';

/** The report on a profile, or a saved report as it stands. */
export async function analyzeSource(source: ByteSource, options: DiagnoseOptions): Promise<Report> {
  const input = await readAs<Profile | Report>(source, [savedReport, ...PROFILE_READERS]);
  if (!('generator' in input)) return diagnose(input, options);
  const { gpu, device, stepTimeUs } = options;
  const differs = (asked: unknown, saved: unknown): boolean => asked !== undefined && asked !== saved;
  if (
    differs(gpu?.id, input.device.gpu) ||
    differs(device, input.device.index) ||
    differs(stepTimeUs, input.steps.unprofiledUs)
  )
    throw new InputError(
      'a saved report cannot take another --gpu, --device or --step-time; analyse its profile again',
    );
  return input;
}
