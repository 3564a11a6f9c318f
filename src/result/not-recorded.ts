import type { ModelView } from './report.ts';

export const NEEDS_PYTORCH = 'It needs a trace from the PyTorch profiler.';
export const NEEDS_REPLAY = 'It needs a steady step that can be replayed.';

/** For a profile with no timeline. */
export const NO_MODEL_VIEW: ModelView = {
  modules: [],
  memory: null,
  notRecorded: { modules: NEEDS_PYTORCH, memory: NEEDS_PYTORCH, criticalPath: NEEDS_REPLAY },
  criticalPath: null,
};
