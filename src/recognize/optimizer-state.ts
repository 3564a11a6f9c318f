// How many tensors of a weight's size an optimiser keeps for it. Its settings are not recorded, but show in its ops.

export interface OptimizerOp {
  readonly name: string;
  /** The values of its arguments that are true or false, in order, where they were recorded. */
  readonly switches: readonly boolean[];
  /** For each argument, whether it is a list that is known to hold tensors. */
  readonly hasTensors: readonly boolean[];
}

type Ops = readonly OptimizerOp[];

const callsOf = (ops: Ops, op: string): number =>
  ops.filter(({ name }) => name === `aten::${op}` || name === `aten::_foreach_${op}`).length;
/** The first switch of the fused Adam is `amsgrad`. */
const keepsMaximum = (ops: Ops): boolean =>
  callsOf(ops, 'maximum') + callsOf(ops, 'maximum_') > 0 ||
  ops.some(({ name, switches }) => name.startsWith('aten::_fused_adam') && switches[0]);
/** The fused SGD takes its buffers of momentum as its third list. */
const hasMomentum = (ops: Ops): boolean =>
  callsOf(ops, 'mul_') > 0 || ops.some(({ name, hasTensors }) => name === 'aten::_fused_sgd_' && hasTensors[2]);

const STATE_TENSORS: readonly (readonly [RegExp, (ops: Ops) => number | null])[] = [
  [/^(Fused)?(Adam|AdamW)$/, (ops) => 2 + Number(keepsMaximum(ops))],
  [/^(Fused)?(Adamax|NAdam|RAdam|SparseAdam|Adadelta|Rprop|LAMB|Lamb)$/, () => 2],
  [/^(Fused)?(Adagrad|ASGD|Lion|Muon)$/, () => 1],
  // It scales its mean of squares once. A second scaling is the momentum's, and a centred one also follows the mean.
  [
    /^RMSprop$/,
    (ops) => 1 + Number(callsOf(ops, 'mul_') > callsOf(ops, 'addcmul_')) + Number(callsOf(ops, 'lerp_') > 0),
  ],
  [/^(Fused)?SGD$/, (ops) => (hasMomentum(ops) ? 1 : null)],
];

/** From its range and the ops inside. Null if unknown. */
export function stateTensorsOf(rangeName: string, ops: Ops): number | null {
  const optimizer = /#(\w+)\.step/.exec(rangeName)?.[1] ?? '';
  return STATE_TENSORS.find(([pattern]) => pattern.test(optimizer))?.[1](ops) ?? null;
}
