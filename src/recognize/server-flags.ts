// Every flag of vLLM and SGLang that warpsight names. They were checked against the servers' sources of 2026:
// vLLM's engine/arg_utils.py, config/ and envs.py, and SGLang's server_args.py, arg_groups/ and environ.py.

export interface Flag {
  readonly name: string;
  /** For a recent flag: the first release that is known to have it, and what did its job before. */
  readonly since?: string;
  readonly formerly?: string;
}

const VLLM = {
  asyncScheduling: { name: '--async-scheduling' },
  attentionBackend: { name: '--attention-backend' },
  batchTokens: { name: '--max-num-batched-tokens' },
  cacheFp8: { name: '--kv-cache-dtype fp8' },
  dataParallel: { name: '--data-parallel-size' },
  expertBackend: { name: '--moe-backend' },
  expertParallel: { name: '--enable-expert-parallel' },
  fastSampler: { name: 'VLLM_USE_FLASHINFER_SAMPLER=1' },
  fuseAllReduce: { name: '-cc.pass_config.fuse_allreduce_rms=True' },
  fuseProductsWithCollectives: { name: '-cc.pass_config.fuse_gemm_comms=True' },
  graphSize: { name: '--max-cudagraph-capture-size' },
  memoryShare: { name: '--gpu-memory-utilization' },
  mostRequests: { name: '--max-num-seqs' },
  noCompilerOrGraphs: { name: '--enforce-eager' },
  noGraphs: { name: '-cc.cudagraph_mode=NONE' },
  speculate: { name: '--speculative-config' },
  tensorParallel: { name: '--tensor-parallel-size' },
  weightsFp8: { name: '--quantization fp8' },

  profile: { name: '--profiler-config.profiler=torch' },
  profileCaptures: { name: '--profiler-config.capture_torch_profiler=true', since: '0.26' },
  profileFolder: { name: '--profiler-config.torch_profiler_dir=DIR' },
  profileLengths: { name: '--profiler-config.detailed_trace_annotation=true', since: '0.26' },
  profileNoStacks: { name: '--profiler-config.torch_profiler_with_stack=false' },
  profileShapes: { name: '--profiler-config.torch_profiler_record_shapes=true' },
} as const satisfies Record<string, Flag>;

// biome-ignore format: a table
const SGLANG = {
  attentionBackend: { name: '--attention-backend' },
  cacheFp8: { name: '--kv-cache-dtype fp8_e4m3' },
  chunkSize: { name: '--chunked-prefill-size' },
  dataParallel: { name: '--dp-size' },
  expertBackend: { name: '--moe-runner-backend' },
  expertParallel: { name: '--ep-size' },
  fastSampler: { name: '--sampling-backend flashinfer' },
  fuseAllReduce: { name: '--flashinfer-allreduce-fusion-backend=auto', formerly: '--enable-flashinfer-allreduce-fusion' },
  graphSize: { name: '--cuda-graph-max-bs-decode', since: '0.5.15', formerly: '--cuda-graph-max-bs' },
  memoryShare: { name: '--mem-fraction-static' },
  mixedChunks: { name: '--enable-mixed-chunk' },
  mostRequests: { name: '--max-running-requests' },
  noGraphs: { name: '--cuda-graph-backend-decode=disabled', since: '0.5.15', formerly: '--disable-cuda-graph' },
  noOverlap: { name: '--disable-overlap-schedule' },
  prefillGraphs: { name: '--cuda-graph-backend-prefill=tc_piecewise', since: '0.5.15', formerly: '--enable-piecewise-cuda-graph' },
  speculate: { name: '--speculative-algorithm' },
  tensorParallel: { name: '--tp-size' },
  weightsFp8: { name: '--quantization fp8' },

  profileCaptures: { name: '--enable-profile-cuda-graph' },
  profileEachCapture: { name: 'SGLANG_GRAPH_BATCH_CAPTURE=1', since: '0.5.13' },
  profileFolder: { name: 'SGLANG_TORCH_PROFILER_DIR=DIR' },
} as const satisfies Record<string, Flag>;

export const SERVER_FLAGS = { vllm: VLLM, sglang: SGLANG };

/** What a user of an older release must know of a flag, or nothing. */
export function versionNote({ since, formerly }: Flag): string {
  if (!formerly) return since ? `from ${since}` : '';
  return `${since ? `before ${since}` : 'in older releases'}, ${formerly}`;
}

/** A flag in a sentence or a list: `--new 64 (before 1.2, --old)`. */
export const flagText = (flag: Flag, value = ''): string =>
  [flag.name, value, versionNote(flag) && `(${versionNote(flag)})`].filter(Boolean).join(' ');
