// Which of a server's steps a host event lies in.
import { getOrCreate } from '../../core/collections.ts';
import type { HostRow } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import { isDraftMark, type ServerStep, serverStepOf } from '../../recognize/server-steps.ts';
import type { Trace } from './trace.ts';

export interface ServerMark {
  readonly mark: HostRow;
  readonly step: ServerStep;
}

/** SGLang can mark a step twice. The outer range is then the step, and whichever name has lengths describes it. */
export function serverStepFinder(trace: Trace): (row: HostRow) => ServerMark | null {
  const { name, parent } = trace.profile.hostEvents;
  const steps = new Map<number, ServerStep | null>();
  return (row) => {
    let [mark, step]: [HostRow, ServerStep | null] = [NONE, null];
    for (; row !== NONE; row = parent[row]!) {
      const named = getOrCreate(steps, name[row]!, () =>
        isDraftMark(trace.hostName(row)) ? null : serverStepOf(trace.hostName(row)),
      );
      if (!named) continue;
      mark = row;
      if (!step?.lengths) step = named;
    }
    return step && { mark, step };
  };
}
