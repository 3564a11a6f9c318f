// What the name of an op, a range or an API call says. A name has every tag whose pattern it matches.
import { OP_ROLES } from './op-roles.ts';

const API_CALLS = {
  launchesKernel: /^(cu|cuda|hip)(Ext)?(Module)?Launch(Cooperative)?Kernel/,
  launchesGraph: /^(cu|cuda|hip)GraphLaunch/,
  beginsCapture: /^(cu|cuda|hip)StreamBeginCapture/,
  endsCapture: /^(cu|cuda|hip)StreamEndCapture/,
  /** It returns once some of the GPU's work is done. */
  waits: /^(cu|cuda|hip)\w*(Synchronize|Free)(_\w+)?$/,
  /** So does a copy to the host, and a launch into a full queue. */
  mayBlock: /^(cu|cuda|hip)\w*(Synchronize|Free|Memcpy|Launch)/,
  waitsForDevice: /^(cudaDevice|cuCtx|hipDevice)Synchronize/,
  frees: /^(cu|cuda|hip)\w*Free(_\w+)?$/,
  isAsynchronous: /^(cu|cuda|hip)\w*Async/,
  /** It asks whether some of the GPU's work is done, and returns at once. */
  polls: /^(cu|cuda|hip)(Event|Stream)Query/,
  readsTimer: /^(cu|cuda|hip)EventElapsedTime/,
  allocates: /^(cudaMalloc|hipMalloc|cuMemAlloc|cuMemCreate|(cuda|hip)(HostAlloc|HostMalloc|MallocHost))(_\w+)?$/,
  /** It gives memory back to the driver. */
  releases: /^((cuda|hip)Free|cuMem(Free|Unmap|Release))(_\w+)?$/,
  /** These take long only where they load code or create a context. */
  startsUp:
    /^(cu|cuda|hip)(StreamCreate|Module(Load|Get)|Library|(DevicePrimary)?Ctx(Create|Retain)|Init|DeviceGet|Func[GS]et|GetDevice|Occupancy)/,
};

const PYTORCH = {
  aten: /^aten::/,
  /** An op of the dispatcher or of Inductor, as opposed to a range that someone named. */
  operator: /::|^triton_/,
  backwardNode: /^autograd::engine::evaluate_function|Backward\d*$/,
  /** The node of a reentrant checkpoint, which runs the forward pass again. */
  checkpointBackward: /Checkpoint\w*Backward$/,
  accumulatesGradient: /^torch::autograd::AccumulateGrad$/,
  optimizerStep: /^Optimizer\.step#/,
  /** A range in which a sharded model allocates the whole of a layer's weights. */
  gathersWeights: /^FSDP::(all_gather|pre_(for|back)ward)|^FullyShardedDataParallel\._pre_(for|back)ward/,
  /** Where a sharded model sums its gradients over the ranks. */
  reducesGradients: /^FSDP::post_backward_reduce|^FullyShardedDataParallel\._post_backward/,
  /** All that is launched inside it is the work of one collective. */
  runsCollective: /^record_param_comms$|^nccl:/,
  recordsCollective: /^record_param_comms$/,
  /** An op of torch.distributed, whose only flag says whether the caller goes on without its result. */
  startsCollective: /^c10d::/,
  sendsOrReceives: /^c10d::(send|recv_)$/,
  communicatesOnHost: /^gloo:/,
  /** An op on memory that other GPUs can reach, which may compute as well. */
  reachesPeers: /^symm_mem::/,
  /** A tensor that is spread over ranks runs each op again inside this, on the part that is here. */
  runsOnLocalPart: /^PythonSubclass$/,
  /** A server's rank without requests runs this, since the others need it in their collectives. */
  runsDummyBatch: /: (execute_dummy_batch|_dummy_run)$|^execute_dummy_batch$/,
  weightGradients: /(^|: )_?(backward_(dw|weight)|(delayed_|drain_embedding_)wgrad)\w*$/,
  linearLayer: /^aten::linear$/,
  movesTensor: /^aten::(to|_to_copy|copy_|pin_memory)$/,
  addsAtomically:
    /^aten::((index_add|index_reduce|scatter_add|scatter_reduce)_?|(upsample_(bi|tri)?(linear|cubic)\dd|grid_sampler_\dd|(reflection|replication)_pad\dd)_backward)$/,
  compiledRegion: /^(Torch-Compiled Region|CompiledFunction|## Call CompiledFxGraph)/,
  compiles: /\(dynamo_timed\)$|^_compile\.compile_inner|^entire_frame_compile/,
  /** cuDNN and MIOpen choose or build a kernel the first time that they see a shape. */
  plans:
    /^aten::((cudnn|miopen)_convolution\w*|convolution_backward|_cudnn_attention_\w+|_scaled_dot_product_cudnn_attention\w*)$/,
  cudnnAttention: /^aten::\w*cudnn_attention/,
  loadsBatch: /^enumerate\(DataLoader\)#/,
  plainProduct: /^aten::(mm|addmm)$/,
  convolutionBackward: /^aten::convolution_backward$/,
  cudnnConvolutionBackward: /^aten::cudnn_convolution_backward$/,
  /** Autograd never calls these itself, so inside a backward node they are a forward pass that is run again. */
  forwardOnly:
    /^aten::(linear|addmm|matmul|einsum|conv[123]d|conv_transpose[123]d|convolution|scaled_dot_product_attention|_scaled_dot_product_(flash|efficient|cudnn)_attention)$/,
};

const PATTERNS = { ...API_CALLS, ...PYTORCH, ...OP_ROLES };

export type HostTag = keyof typeof PATTERNS;

export const hasHostTag = (name: string, tag: HostTag): boolean => PATTERNS[tag].test(name);

export const hostTagsOf = (name: string): ReadonlySet<HostTag> =>
  new Set((Object.keys(PATTERNS) as HostTag[]).filter((tag) => hasHostTag(name, tag)));

/** An op's name without PyTorch's own namespace. */
export const plainOpName = (name: string): string => name.replace(/^aten::/, '');
