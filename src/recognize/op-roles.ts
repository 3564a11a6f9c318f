// What PyTorch's ops and ranges do in a model, as far as advice needs to know. These are tags, like those of host.ts.

export const OP_ROLES = {
  // Ops that make the host wait.
  readsValue: /^aten::(item|is_nonzero|_local_scalar_dense|equal|allclose)$/,
  sizesByData: /^aten::(nonzero\w*|where|_?index\w*|masked_select|_?unique\w*|bincount|repeat_interleave)$/,

  cudnnRecurrent: /^aten::_cudnn_rnn/,

  // Attention.
  choosesAttention: /^aten::scaled_dot_product_attention$/,
  flashAttention: /^(aten::_\w*flash_attention|flash_attn::)/,
  /** FlashAttention 2 and the memory-efficient kernels, which were written for Ampere. */
  ampereAttention: /^(aten::_\w*(flash|efficient)_attention|flash_attn::)/,
  softmax: /^aten::_(safe_|masked_)?softmax$/,
  batchedProduct: /^aten::(badd)?bmm$/,
  scales: /^aten::(mul|div)_?$/,
  adds: /^aten::add_?$/,
  fillsMasked: /^aten::masked_fill_?$/,
  selects: /^aten::where$/,
  /** Taking a row's maximum off, or clamping to the type's lowest value, changes no softmax. */
  steadiesScores: /^aten::(sub_?|maximum|clamp_min_?)$/,
  dropout: /^aten::\w*dropout/,
  clones: /^aten::clone$/,

  // Generation.
  picksToken: /^aten::(argmax|multinomial)$/,
  embeds: /^aten::embedding$/,
  concatenates: /^aten::cat$/,

  // Experts.
  endsLayer: /attention|norm|convolution|softmax|mean|bmm/,
  routesRows: /index|gather|scatter|nonzero/,

  // Images.
  batchNorm: /batch_norm/,
  transposesConvolution: /convolution_transpose/,
  convolvesSequence: /^aten::conv(_transpose)?1d$/,
  isBackwardOp: /backward/,
  /** On a GPU these copy channels-last images to NCHW first. */
  needsChannelsFirst: /^aten::(native_group_norm|instance_norm|(reflection|replication)_pad[23]d)$/,

  // Rows by index.
  gathersRows: /^aten::(index|index_select|gather)$/,
  addsRowsInForward: /^aten::index_add_?$/,
  addsRows: /^aten::(index_add_?|_index_put_impl_|scatter_add_?|scatter_reduce_?)$/,

  // Autocast and the compiler.
  staysFp32: /layer_norm|group_norm|rms_norm|softmax|loss|::(pow|exp|log|rsqrt|cumsum)$/,
  neverFused: /topk|sort|nonzero|cumsum|multinomial|median|histc|bincount|_local_scalar_dense|convolution/,

  // JAX and TensorFlow, when they run one op at a time.
  callsJitted: /^PjitFunction\(/,
  executesEagerly: /^EagerExecute/,

  // Optimisers and loaders.
  optimizerArithmetic: /^aten::(_foreach_\w+|(add|mul|div|lerp|sqrt|addcmul|addcdiv|neg|maximum)_?)$/,
  fusedOptimizer: /^aten::_fused_(adam|sgd)/,
  scalesInPlace: /^aten::(_foreach_)?mul_$/,
  adamUpdate: /^aten::(_foreach_)?addcdiv_$/,
  sparseGradient: /^aten::(_?embedding(_bag)?_sparse_backward|_sparse_coo_tensor\w*)$/,
  loadsInWorkers: /^enumerate\(DataLoader\)#_MultiProcessing/,
};

/** The optimiser's class, from the range around its step. */
export const optimizerClassOf = (range: string): string | null =>
  /^Optimizer\.step#(\w+)\.step$/.exec(range)?.[1] ?? null;
