import { InputError } from '../core/input-error.ts';
import type { Profile } from '../profile/profile.ts';
import { readAs } from '../profile/read-profile.ts';
import { PROFILE_FORMAT_READERS } from '../profile/readers/index.ts';
import type { ByteSource } from '../profile/readers/reader.ts';
import { type DiagnoseOptions, diagnose } from './diagnose.ts';
import type { Report } from './report.ts';
import { savedReport } from './saved-report.ts';
import type { Tracks } from './tracks.ts';

export type Input = Profile | Report;

export const readInput = (source: ByteSource): Promise<Input> =>
  readAs<Input>(source, [savedReport, ...PROFILE_FORMAT_READERS]);

/** The report on some profiles, or a saved report as it stands. */
export function analyzeInputs(
  inputs: readonly Input[],
  options: DiagnoseOptions,
  onTracks?: (tracks: Tracks) => void,
): Report {
  const saved = inputs.find((input) => 'generator' in input);
  if (!saved) return diagnose(inputs as readonly Profile[], options, onTracks);
  if (inputs.length > 1)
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
