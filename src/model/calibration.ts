// Every measured or fitted figure behind a saving, a prediction or a comparison. The planner's and the simulator's are
// fitted by their own scripts, and lie beside them. All come from an H100 SXM with PyTorch 2.11.
//
// `scripts/fit-steps.ts` fits those of origin `steps`, and test/accuracy.test.ts fails when a change makes them worse.

/**
 * `steps`: fitted to whole steps of models, before and after a change. `kernels`: from timings of single kernels.
 * `traces`: read off recorded traces. `assumed`: not measured.
 */
type Origin = 'steps' | 'kernels' | 'traces' | 'assumed';
type Unit = 'us' | 'bytes' | 'share' | 'ratio' | 'exponent' | 'cycles' | 'launches' | 'passes' | 'keys';

export interface Constant {
  /** Only the fit writes to it. */
  value: number;
  readonly unit: Unit;
  readonly origin: Origin;
}

const of = (value: number, unit: Unit, origin: Origin): Constant => ({ value, unit, origin });

export const CALIBRATION = {
  // The host
  /** By which two timings of one step differ. */
  timedStepNoise: of(0.03, 'share', 'traces'),
  /** The same for the host alone. */
  timedHostNoise: of(0.06, 'share', 'traces'),
  /** What a call that no longer blocks still costs the host. */
  enqueueUs: of(5, 'us', 'traces'),
  /** To call one fused kernel, under the profiler. */
  fusedCallHostUs: of(35, 'us', 'traces'),
  /** The host's time for a compiled kernel over that for an eager op. */
  compiledPace: of(1.29, 'ratio', 'steps'),
  /** What checking a compiled region's guards and entering it take. */
  compiledEntryLaunches: of(1.79, 'launches', 'steps'),
  /** What a cast takes the host, in the step's mean launches. */
  castHostLaunches: of(0.73, 'launches', 'steps'),
  /** Its limit, where launches are slow for other reasons. */
  castHostMostUs: of(80, 'us', 'traces'),
  /** A graph's launch under the profiler. */
  graphLaunchUs: of(30, 'us', 'traces'),
  /** What each of its kernels adds. */
  graphLaunchUsPerKernel: of(0.5, 'us', 'traces'),
  /** A fused optimiser's step under the profiler. */
  fusedOptimizerHostUs: of(200, 'us', 'traces'),
  /** What each weight adds. */
  fusedOptimizerHostUsPerTensor: of(14.1, 'us', 'steps'),
  /** Taking a ready batch from the workers' queue. */
  readyBatchUs: of(300, 'us', 'traces'),
  /** A call of cuDNN whose plan is ready. */
  plannedCallUs: of(70, 'us', 'traces'),
  /** The host's time with the profiler over that without. */
  profilerSlowdownOps: of(1.4, 'ratio', 'traces'),
  /** The same with shapes recorded: the mean over four models whose host was also timed alone. */
  profilerSlowdownShapes: of(1.7, 'ratio', 'traces'),
  /** With stacks. */
  profilerSlowdownStacks: of(2, 'ratio', 'traces'),
  /** With only the calls to the GPU recorded. */
  profilerSlowdownCalls: of(1.2, 'ratio', 'assumed'),
  /** What is left of an op's time without its node for autograd. */
  noGradHostShare: of(0.84, 'share', 'traces'),
  /** Of the time that a profiler shows for allocating and freeing, what a step wins without them. */
  tracedDriverShare: of(0.75, 'share', 'traces'),

  // The GPU's queue
  /** Between two queued kernels. */
  queuedGapUs: of(1.2, 'us', 'traces'),
  /** From the start of a call until an idle GPU starts its kernel. */
  launchLatencyUs: of(7, 'us', 'traces'),
  /** Before a short kernel in a graph. */
  graphGapUs: of(0.4, 'us', 'traces'),
  /** A longer kernel follows no sooner in a graph than in a queue. */
  graphShortKernelUs: of(20, 'us', 'traces'),

  // Kernels
  /** Of the memory's peak, in large elementwise kernels. */
  streamingEfficiency: of(0.91, 'share', 'kernels'),
  /** A streaming kernel with no bytes. */
  kernelFixedUs: of(1.5, 'us', 'kernels'),
  /** A kernel's ramp up and drain, which more work does not lengthen. */
  rampUs: of(2.3, 'us', 'traces'),
  /** Of the norm that joins the memory's time and the SMs'. */
  memoryOverlapExponent: of(1.8, 'exponent', 'traces'),
  /** Of their peak, for tensor cores while they are busy. */
  busyTensorEfficiency: of(0.7, 'share', 'kernels'),
  /** A block with more bytes loops over the batch. */
  loopingBlockBytes: of(65_536, 'bytes', 'kernels'),
  /** What PCIe's packets leave of its signalling rate. */
  linkEfficiency: of(0.76, 'share', 'kernels'),
  /** A pinned copy with no bytes. */
  copyFixedUs: of(3, 'us', 'kernels'),
  /** The part of a product's time that does not shrink with its weight. */
  productFixedUs: of(3, 'us', 'kernels'),
  /** Of a plain stream's rate. */
  fusedOptimizerEfficiency: of(0.87, 'share', 'kernels'),
  /** An SM's arithmetic, which limits the fused Adam with 16-bit state. */
  adamCyclesPerElement: of(1.62, 'cycles', 'kernels'),
  /** Of all that a transformer's layer writes, what autograd keeps. */
  keptActivationShare: of(0.6, 'share', 'traces'),

  // Compiled kernels
  /** Of a plain stream's rate. */
  compiledReductionEfficiency: of(0.61, 'share', 'steps'),
  /** Without shapes, a fused kernel takes its run's longest op and this much of the others. */
  unsizedFusionRemainder: of(0.19, 'share', 'steps'),
  /** Padding on the fly copies the operands in and the result out. */
  paddingPasses: of(1.6, 'passes', 'kernels'),
  /** Of operands like an earlier tensor, beyond the first, those that are new tensors. */
  newOperandShare: of(0.26, 'share', 'steps'),

  // Mixed precision: the 16-bit time over the fp32 time, or what 16-bit kernels reach
  /** For a convolution in tf32. */
  halfConvolutionRatio: of(0.52, 'ratio', 'steps'),
  /** For a change of layout around it. */
  halfLayoutChangeRatio: of(0.79, 'ratio', 'steps'),
  /** Of the tensor peak. */
  halfConvolutionEfficiency: of(0.4, 'share', 'kernels'),
  /** Of a plain stream's rate. */
  halfConvolutionStreaming: of(0.5, 'share', 'kernels'),
  /** A bf16 batch norm in NCHW: PyTorch's own kernel is slower than cuDNN's fp32 one. */
  halfNormForwardRatio: of(1.69, 'ratio', 'steps'),
  /** Its backward pass. */
  halfNormBackwardRatio: of(1.47, 'ratio', 'steps'),
  /** The same in channels-last. */
  halfLastNormForwardRatio: of(1.1, 'ratio', 'kernels'),
  /** Its backward pass. */
  halfLastNormBackwardRatio: of(0.75, 'ratio', 'kernels'),
  /** In fp16, which cuDNN takes. */
  fp16NormRatio: of(0.8, 'ratio', 'kernels'),
  /** Without shapes: for kernels in tf32. */
  unsizedTensorCoreRatio: of(0.36, 'ratio', 'steps'),
  /** Without shapes: how much of its peak a tensor kernel reaches, over what a plain one does. */
  unsizedPeakShare: of(0.9, 'share', 'steps'),
  /** Without shapes: the part of a product's time that no faster arithmetic shortens. */
  unsizedFixedUs: of(5.94, 'us', 'steps'),

  // Channels-last
  /** Of cuDNN's grouped convolutions, over NCHW. */
  groupedSlowdown: of(2, 'ratio', 'kernels'),
  /** A copy between layouts touches a sector for each element. */
  transposeCyclesPerElement: of(1.5, 'cycles', 'kernels'),
  /** Without shapes: what is left of a batch norm's time. */
  unsizedNormShare: of(0.52, 'share', 'steps'),
  /** The helpers of a norm or a depthwise convolution. */
  smallKernelsUs: of(6, 'us', 'kernels'),
  /** A batch norm's time over that of streaming its least traffic. */
  lastNormForwardFp32: of(1.75, 'ratio', 'kernels'),
  /** In 16 bits. */
  lastNormForwardHalf: of(3.7, 'ratio', 'kernels'),
  /** Its backward pass. */
  lastNormBackwardFp32: of(1.6, 'ratio', 'kernels'),
  /** In 16 bits. */
  lastNormBackwardHalf: of(2.3, 'ratio', 'kernels'),
  /** The same for cuDNN's depthwise convolution. */
  depthwiseForwardSlowdown: of(1.7, 'ratio', 'kernels'),
  /** Its backward pass. */
  depthwiseBackwardSlowdown: of(3.6, 'ratio', 'kernels'),
  /** Of the fp32 peak, which limits it once the window is large. */
  depthwiseForwardEfficiency: of(0.15, 'share', 'kernels'),
  /** Its backward pass. */
  depthwiseBackwardEfficiency: of(0.115, 'share', 'kernels'),

  // Fused attention
  /** Starting and finishing a tile of queries costs as much as these. */
  attentionTileKeys: of(140, 'keys', 'kernels'),
  /** An SM's, for each score. */
  softmaxCycles: of(0.056, 'cycles', 'kernels'),
  /** The same for dropout. */
  dropoutCycles: of(0.19, 'cycles', 'kernels'),
  /** Of the 16-bit peak. */
  attentionHalfEfficiency: of(0.85, 'share', 'kernels'),
  /** Of the tf32 peak: an older kernel makes fp32 of three products. */
  attentionTf32Efficiency: of(0.09, 'share', 'kernels'),
  /** Of the fp32 peak. */
  attentionFp32Efficiency: of(0.4, 'share', 'kernels'),
  /** The backward pass over the forward pass. */
  attentionBackwardRatio: of(2.9, 'ratio', 'kernels'),
  /** Over the queries, by the backward pass's helpers. */
  attentionHelperPasses: of(10, 'passes', 'kernels'),
  /** Where the kernel reads a mask from memory. */
  maskedSlowdown: of(1.6, 'ratio', 'kernels'),
  /** The speed of Hopper's own kernels over FlashAttention 2's. */
  cudnnOverFlash: of(2, 'ratio', 'kernels'),

  // Counters: what good code reaches of a peak
  /** A streaming kernel. */
  reachOfMemory: of(0.85, 'share', 'kernels'),
  /** One with 16-byte loads. */
  reachOfWideLoads: of(0.9, 'share', 'kernels'),
  /** A saturated pipe. */
  reachOfPipe: of(0.96, 'share', 'kernels'),
  /** A loop that mixes loads with arithmetic. */
  reachOfMixedIssue: of(0.7, 'share', 'kernels'),
  /** Of the instructions, once accidental fp64 and its conversions are gone. */
  instructionsWithoutFp64: of(0.4, 'share', 'kernels'),

  // Scatter and errors
  /** By which the host's time differs between two runs. */
  hostSpread: of(0.1, 'share', 'traces'),
  /** Of the step: by which two timings of one change differ. */
  savingNoise: of(0.025, 'share', 'traces'),
  /** The error of a new time that counters predict. */
  counterSpread: of(0.15, 'share', 'kernels'),
  /** The standard deviation of the GPU's time from step to step. */
  gpuStepScatter: of(0.004, 'share', 'traces'),
  /** That of the time in which it waits for the host. */
  hostStepScatter: of(0.08, 'share', 'traces'),
  /** By which the GPU's time differs between two runs, however alike their steps. */
  gpuRunToRun: of(0.012, 'share', 'traces'),
  /** The same for the step. */
  stepRunToRun: of(0.02, 'share', 'traces'),
};
