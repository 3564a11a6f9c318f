// Stall reasons in the few classes that are drawn, each with a sign of its own.
import type { StallReason } from '../../model/sm/counters.ts';

export const STATE_CLASSES = {
  issues: { tone: 'good', sign: '▶', label: 'issues' },
  ready: { tone: 'ready', sign: '○', label: 'ready' },
  arithmetic: { tone: 'matrix', sign: '×', label: 'waits for arithmetic' },
  memory: { tone: 'streaming', sign: '↓', label: 'waits for memory' },
  others: { tone: 'communication', sign: '‖', label: 'waits for other warps, or a branch' },
} as const;

const CLASS_OF: Readonly<Record<StallReason, keyof typeof STATE_CLASSES>> = {
  selected: 'issues',
  not_selected: 'ready',
  wait: 'arithmetic',
  math_pipe_throttle: 'arithmetic',
  gmma: 'arithmetic',
  short_scoreboard: 'memory',
  long_scoreboard: 'memory',
  mio_throttle: 'memory',
  lg_throttle: 'memory',
  drain: 'memory',
  barrier: 'others',
  branch_resolving: 'others',
};

export const classOf = (state: StallReason): { tone: string; sign: string } => STATE_CLASSES[CLASS_OF[state]];
