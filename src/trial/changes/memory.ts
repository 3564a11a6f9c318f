import { actionLead, type Change, needsGpu } from './change.ts';

export const stopRecomputing: Change = {
  kind: 'stop-recomputing',
  title: () => 'no checkpointing',
  python: { module: 'stop_recomputing', make: () => 'StopRecomputing()' },
  byHand: () => ['gradient_checkpointing=False  # if your longest batch then fits'],
  lead(evidence) {
    const lead = actionLead(evidence, 'stop-recomputing');
    return lead && { ...lead, preference: 4 };
  },
  obstacle: needsGpu,
  // A whole compiled model holds its checkpoints, out of this change's reach.
  excludes: ['compile', 'reduce-overhead'],
};

export const noGrad: Change = {
  kind: 'no-grad',
  title: () => 'no gradients',
  python: { module: 'no_grad', make: () => 'NoGrad()' },
  byHand: () => ['with torch.no_grad():  # around the loop'],
  lead: (evidence) => actionLead(evidence, 'no-grad'),
  obstacle: ({ trains, facts }) => {
    if (trains) return 'the script uses its gradients';
    return facts.models.some(({ withGradients }) => withGradients) ? null : 'the script keeps no gradients';
  },
};

export const keepCache: Change = {
  kind: 'keep-cache',
  title: () => "the allocator's cache kept",
  python: { module: 'keep_cache', make: () => 'KeepCache()' },
  byHand: () => ['# Take torch.cuda.empty_cache() out of the loop.'],
  lead: (evidence) => actionLead(evidence, 'keep-cache'),
  obstacle: needsGpu,
  isOutsideModels: true,
};
