// The step in the terms of the user's model: phases, modules and memory, with its critical path.
import { NEEDS_PYTORCH } from '../../result/not-recorded.ts';
import type { ModelView, Report } from '../../result/report.ts';
import { ModuleTree } from '../attribution/module-tree.ts';
import { Phases, phaseTimes } from '../attribution/phases.ts';
import { memoryUse } from '../memory/memory.ts';
import type { StepPath } from '../path/step-path.ts';
import type { Trace } from '../steps/trace.ts';
import { type ModuleInputs, moduleTable } from './modules.ts';

function whyNoModules({ profile, hasFrames }: Trace): string {
  if (profile.format !== 'pytorch') return NEEDS_PYTORCH;
  return hasFrames
    ? 'The stacks name no nn.Module around any kernel.'
    : 'For time by module, record with with_stack=True.';
}

function whyNoMemory({ profile }: Trace): string {
  if (profile.format !== 'pytorch') return NEEDS_PYTORCH;
  return profile.allocations.count > 0
    ? "The GPU's allocations and frees in this trace do not add up, so what is in memory is not known."
    : 'For what is in memory, record with profile_memory=True.';
}

export function modelView(
  inputs: Omit<ModuleInputs, 'phases' | 'tree' | 'activationBytes'>,
  cardBytes: number | null,
  { path, whyNone }: StepPath,
): ModelView & Pick<Report['steps'], 'phases'> {
  const { trace, timeline } = inputs;
  const phases = new Phases(trace);
  const tree = new ModuleTree(trace, phases);
  const use = memoryUse(trace, timeline, phases, tree, cardBytes);
  const modules = moduleTable({ ...inputs, phases, tree, activationBytes: use?.activationBytes ?? null });
  return {
    phases: phaseTimes(trace, timeline, phases),
    modules,
    memory: use?.memory ?? null,
    notRecorded: {
      modules: modules.length > 0 ? null : whyNoModules(trace),
      memory: use ? null : whyNoMemory(trace),
      criticalPath: whyNone,
    },
    criticalPath: path,
  };
}
