// A kernel as the simulator takes it: a launch, and the steps that each warp runs. kernel-schema.ts explains the fields.

/** An instruction waits for the values that it `uses`, and its result is known by the name `to`. */
interface Operands {
  /** Copies of the instruction in a row. They form a chain where `uses` holds `to`. */
  readonly count?: number;
  readonly uses?: readonly string[];
  readonly to?: string;
}

export interface ArithmeticStep extends Operands {
  readonly op: 'fma' | 'add' | 'int' | 'sfu';
}

export const MOST_STAGES = 16;

export const TENSOR_TYPE_BYTES = { tf32: 4, bf16: 2, fp16: 2, fp8: 1, int8: 1 } as const;

/** `mma` is one warp's product from registers; `wgmma` is four warps' product from shared memory. */
export interface TensorStep extends Operands {
  readonly op: 'mma' | 'wgmma';
  readonly shape: readonly [m: number, n: number, k: number];
  readonly dtype: keyof typeof TENSOR_TYPE_BYTES;
}

export interface AccessStep extends Operands {
  readonly op: 'load' | 'store';
  /** `local` is spilled registers; `cluster` is another block's shared memory. */
  readonly space: 'global' | 'shared' | 'local' | 'cluster';
  readonly bytesPerLane?: number;
  /** From one lane's address to the next; 0 is a broadcast. */
  readonly strideBytes?: number;
  readonly l1HitRate?: number;
  readonly l2HitRate?: number;
}

export interface BarrierStep {
  readonly op: 'barrier';
  readonly scope?: 'block' | 'cluster';
}

export interface LoopStep {
  readonly op: 'loop';
  readonly times: number;
  readonly body: readonly Step[];
}

export interface BranchStep {
  readonly op: 'branch';
  readonly by: 'lane' | 'warp';
  /** `size` counts the lanes of each warp, or the warps in a row, that take the arm. */
  readonly arms: readonly { readonly size: number; readonly body: readonly Step[] }[];
}

/** One block's copy from global to shared memory, for one stage. */
export interface StageCopy {
  readonly engine: 'cp.async' | 'tma';
  readonly bytes: number;
  readonly l2HitRate?: number;
  /** The blocks of the cluster that share one fetch. */
  readonly multicast?: number;
}

/** A loop whose operands are copied ahead into a ring of stages. */
export interface PipelineStep {
  readonly op: 'pipeline';
  readonly times: number;
  readonly stages: number;
  /** The block's first warps, which only copy. Without any, every warp copies and computes. */
  readonly producerWarps?: number;
  readonly copies: readonly StageCopy[];
  readonly body: readonly Step[];
}

export type Step = ArithmeticStep | TensorStep | AccessStep | BarrierStep | LoopStep | BranchStep | PipelineStep;

export interface KernelDescription {
  readonly formatVersion?: 1;
  readonly name: string;
  readonly blocks: number;
  readonly threadsPerBlock: number;
  readonly registersPerThread: number;
  readonly sharedBytes?: number;
  readonly localBytesPerThread?: number;
  readonly clusterBlocks?: number;
  readonly body: readonly Step[];
}

export interface PlacedStep {
  readonly step: Step;
  /** As an error names it: `body.0.body.2`. */
  readonly path: string;
  /** The steps around it, outermost first. */
  readonly within: readonly Step[];
}

export function* everyStep(steps: readonly Step[], at = 'body', within: readonly Step[] = []): Generator<PlacedStep> {
  for (const [index, step] of steps.entries()) {
    const path = `${at}.${index}`;
    yield { step, path, within };
    if ('body' in step) yield* everyStep(step.body, `${path}.body`, [...within, step]);
    if (step.op === 'branch')
      for (const [arm, { body }] of step.arms.entries())
        yield* everyStep(body, `${path}.arms.${arm}.body`, [...within, step]);
  }
}
