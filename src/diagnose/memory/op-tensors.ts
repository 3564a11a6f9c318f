import type { Tensor } from '../../model/ops/tensor.ts';
import { NONE } from '../../profile/table.ts';
import { elementTypeNamed } from '../../recognize/number-types.ts';
import type { Trace } from '../steps/trace.ts';

/** By the place of each argument; null for one that is no tensor, or a single number. */
export function tensorsOf({ profile }: Trace, op: number): (Tensor | null)[] {
  return (profile.opInputs[profile.hostEvents.inputs[op] ?? NONE] ?? []).map(({ typeName, dims, strides }) => {
    const type = dims.length > 0 && elementTypeNamed(typeName);
    return type ? { type, dims, strides } : null;
  });
}

/** The same for a tensor, its transpose and its cast. */
export const shapeKey = ({ dims }: Tensor): string => String(dims.filter((size) => size !== 1).sort((a, b) => a - b));
