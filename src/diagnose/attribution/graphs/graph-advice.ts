// Why a graph's kernels have no shapes, and how to record them with this framework.

import type { Warning } from '../../../profile/profile.ts';
import { flagText, SERVER_FLAGS } from '../../../recognize/server-flags.ts';
import type { Graphs } from '../../../result/report.ts';
import type { Trace } from '../../steps/trace.ts';
import type { Refusal } from './choose.ts';

const ENOUGH_SHARE = 0.9;

const REASONS: Record<Refusal, string> = {
  'no-source': 'A replay records no ops, and the trace holds no capture.',
  'other-kernels': 'The capture or eager run at hand launches other kernels, so it is not of this code.',
  'other-sizes': 'The capture or eager run at hand is of another model or batch size, so its shapes were not used.',
  ambiguous: 'Captures of several sizes fit them alike. Include a warm-up run of each, whose grids tell them apart.',
};

const { vllm, sglang } = SERVER_FLAGS;

const RECIPES = {
  vllm: [
    `vllm serve MODEL ${vllm.profile.name} ${vllm.profileFolder.name} \\`,
    `  ${vllm.profileShapes.name} ${vllm.profileCaptures.name} \\`,
    `  ${vllm.profileLengths.name}  # from ${vllm.profileCaptures.since}; DIR/capture_traces is then found by itself`,
    `# Before ${vllm.profileCaptures.since}: record a batch of the same size with shapes and ${vllm.noGraphs.name}, for --shapes-from`,
  ],
  sglang: [
    `${sglang.profileFolder.name} ${sglang.profileEachCapture.name} python -m sglang.launch_server \\`,
    `  --model-path MODEL ${sglang.profileCaptures.name}  # the captures in DIR are then found by themselves`,
    `curl HOST/start_profile --json '{"num_steps": 20, "record_shapes": true, "detailed_annotations": true}'`,
    '# Or, for --shapes-from, record a batch of the same size with shapes and with',
    `# ${flagText(sglang.noGraphs)}`,
  ],
  compiled: [
    '# Record one step with record_shapes=True, compiled the same way but without graphs:',
    'torch.compile(model)  # for mode="reduce-overhead"; for "max-autotune", mode="max-autotune-no-cudagraphs"',
    'warpsight analyze TRACE --shapes-from THAT_TRACE',
  ],
  captured: [
    'with torch.profiler.profile(record_shapes=True, with_stack=True) as prof:',
    '    step()  # what the graph holds, run once without it',
    'prof.export_chrome_trace("eager.json")  # then: warpsight analyze TRACE --shapes-from eager.json',
  ],
};

export function graphAdvice(
  trace: Trace,
  { matchedShare, shapedShare, refusal }: { matchedShare: number; shapedShare: number; refusal: Refusal | null },
): Pick<Graphs, 'noShapesReason' | 'howToRecord'> {
  const { framework, server } = trace.setup;
  if (shapedShare >= ENOUGH_SHARE) return { noShapesReason: null, howToRecord: [] };
  if (framework !== 'pytorch') return { noShapesReason: 'This profiler records no shapes.', howToRecord: [] };
  const noShapesReason =
    matchedShare >= ENOUGH_SHARE
      ? 'Their ops were recorded without shapes.'
      : refusal
        ? REASONS[refusal]
        : 'The other kernels differ from the source in name, grid or time, or no op launched them there.';
  const recipe = server ?? (trace.hostRowsTagged('compiledRegion').length > 0 ? 'compiled' : 'captured');
  return { noShapesReason, howToRecord: RECIPES[recipe] };
}

export const ONLY_CAPTURE: Warning = {
  code: 'only-capture',
  message:
    'This trace records graphs being captured, not run, so no change is advised from it. ' +
    'Analyse a trace that replays them, and give this one as --shapes-from.',
};
