// One selection for every view: a kernel, or the kernels that a finding touches.
import { signal } from '@preact/signals';

export interface Selection {
  readonly kernel: number | null;
  readonly finding: number | null;
  readonly marked: ReadonlySet<number>;
}

const NOTHING: Selection = { kernel: null, finding: null, marked: new Set() };
export const selection = signal(NOTHING);

export function clearSelection(): void {
  selection.value = NOTHING;
}

export function selectKernel(kernel: number): void {
  selection.value = { kernel, finding: null, marked: new Set([kernel]) };
}

export function selectFinding(finding: number, kernels: readonly number[]): void {
  selection.value = { kernel: null, finding, marked: new Set(kernels) };
}
