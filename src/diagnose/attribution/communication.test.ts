// What one rank's trace says of its communication, its server's steps and its share of the weights.
import { expect, test } from 'vitest';
import { bf16, findingFor, fp32, H100, scalar, TraceBuilder } from '../../../test/support/trace-builder.ts';

const rankTrace = () => new TraceBuilder({ deviceProperties: [H100], distributedInfo: { rank: 0, world_size: 4 } });
const GEMM = 'nvjet_tst_128x256_64x4_NNT';
const recorded = (name, more = {}) => ({
  'Collective name': name,
  'In msg nelems': 1e6,
  'Out msg nelems': 4e6,
  dtype: 'BFloat16',
  'Group size': 4,
  ...more,
});

test.each(['PtoP', 'DtoD'])('copies %s under a collective are one call of it', async (direction) => {
  const gather = (op) => {
    for (let peer = 1; peer < 4; peer++) op.copy(`Memcpy ${direction} (Device -> Device)`, 100, 2e6);
  };
  const { steps, collectives } = await rankTrace()
    .step(
      (step) =>
        step
          .op('record_param_comms', null, gather, recorded('_allgather_base'))
          .copy('Memcpy DtoD (Device -> Device)', 50, 1e6),
      { count: 3 },
    )
    .report();
  expect([steps.mean.communicationUs, steps.mean.copyUs]).toEqual([300, 50]);
  expect(collectives).toMatchObject([{ name: '_allgather_base', bytes: 8e6, callsPerStep: 1, transferUs: 300 }]);
});

test('a barrier is communication among ranks, and not on one GPU', async () => {
  const communicationUs = async (trace) =>
    (await trace.step((step) => step.kernel(GEMM, 400).kernel('barrier_kernel(int*)', 150)).report()).steps.mean
      .communicationUs;
  expect([await communicationUs(rankTrace()), await communicationUs(new TraceBuilder())]).toEqual([150, 0]);
});

test.each([
  ['allreduce', 'EXPERT_DATA_PARALLEL_GROUP', 'forward', 'data'],
  ['allreduce', 'TENSOR_MODEL_PARALLEL_GROUP', 'forward', 'tensor'],
  ['all_to_all', 'mesh_ep', 'forward', 'expert'],
  ['_allgather_base', 'undefined', 'FSDP::all_gather (layers.0)', 'data'],
  ['allreduce', 'undefined', 'Redistribute', 'tensor'],
  ['allreduce', 'undefined', 'DistributedDataParallel.forward', null],
])('%s of the group %s, inside %s, has the part %s', async (name, description, range, part) => {
  const call = (op) => op.kernel('ncclDevKernel', 100, recorded(name, { 'Process Group Description': description }));
  const { collectives } = await rankTrace()
    .step((step) => step.op(range, null, call))
    .report();
  expect(collectives[0].part).toBe(part);
});

test.each([
  ['False', /async_op=True/],
  ['True', /^work.wait\(\)/],
])('a call whose async_op is %s gets the line that it lacks', async (flag, line) => {
  const reduce = (op) => op.kernel('ncclDevKernel_AllReduce', 1000, recorded('allreduce'));
  const report = await rankTrace()
    .step((step) => step.kernel(GEMM, 3000).op('c10d::allreduce_', [scalar(flag)], reduce), { count: 3 })
    .report();
  expect(findingFor(report, 'overlap-communication').code[0]).toMatch(line);
});

test.each([true, false])("dummy batches are in none of a server's steps (with stacks: %s)", async (hasStacks) => {
  const trace = rankTrace();
  const pass = () => {
    for (let layer = 0; layer < 4; layer++) trace.kernel(GEMM, 200).kernel('ncclDevKernel_AllGather', 40);
    trace.sync().pause(20);
  };
  for (const dummies of [0, 0, 3, 0, 1, 0]) {
    trace.span('user_annotation', 'execute_context_0(0)_generation_4(4)', pass).pause(10);
    for (let batch = 0; batch < dummies; batch++)
      if (hasStacks) trace.span('python_function', 'vllm/v1/worker/gpu_worker.py(720): execute_dummy_batch', pass);
      else pass();
  }
  const { serving, warnings } = await trace.report();
  expect(serving.classes).toMatchObject([{ count: 6, parts: { weightsUs: 800, communicationUs: 160 } }]);
  expect(warnings.map(({ message }) => message).join()).toMatch(/40% .* dummy batches/);
});

test("traffic beside a server's products counts only where nothing else runs", async () => {
  const trace = rankTrace();
  for (let step = 0; step < 3; step++)
    trace.span('user_annotation', 'execute_context_0(0)_generation_4(4)', () =>
      trace.kernel('void deep_ep::internode_ll::dispatch<true>(void*)', 305, { stream: 20 }).kernel(GEMM, 200).sync(),
    );
  expect((await trace.report()).serving.classes[0].parts).toMatchObject({ weightsUs: 200, communicationUs: 105 });
});

test("the weights' gradients are backward work, also after the engine has returned", async () => {
  const { steps } = await rankTrace()
    .step(
      (step) =>
        step
          .run('aten::linear', null, GEMM, 300)
          .op('autograd::engine::evaluate_function: MmBackward0', null, (node) => node.run('aten::mm', null, GEMM, 400))
          .run('aten::addmm_', null, GEMM, 500)
          .span('user_annotation', 'Optimizer.step#Adam.step', () =>
            step.run('aten::_fused_adam_', null, 'multi_tensor_apply_kernel', 80),
          ),
      { count: 2 },
    )
    .report();
  expect(steps.phases).toEqual({ forwardUs: 300, backwardUs: 900, optimizerUs: 80, unknownUs: 0 });
});

const MIB = 2 ** 20;
const gathered = (step, tensor) =>
  step.span('user_annotation', 'FSDP::all_gather (layers.0)', () =>
    step.op('c10d::_allgather_base_', [tensor(4 * MIB), tensor(MIB)], () => {}),
  );

test.each([
  ['sharded', fp32, gathered, null],
  ['sharded, and gathered in 16 bits', bf16, gathered, null],
  ['split', fp32, () => {}, 256],
])('a weight of 16 MiB that is %s over four ranks has 4 MiB here', async (_, tensor, before, localWidth) => {
  const trace = rankTrace();
  const [data, weight] = [tensor(96, 4096), tensor(1024, 4096)];
  const allocate = (bytes, totalBytes) =>
    trace.events.push({
      ph: 'i',
      name: '[memory]',
      pid: 9,
      tid: 9,
      ts: trace.pause(1).hostUs,
      args: { 'Device Id': 0, Addr: 4096, Bytes: bytes, 'Total Allocated': totalBytes },
    });
  const product = (op) =>
    localWidth
      ? op.op('aten::mm', [data, tensor(4096, 1024)], () =>
          op.op('PythonSubclass', null, () => op.run('aten::mm', [data, tensor(4096, localWidth)], GEMM, 100)),
        )
      : op.run('aten::mm', [data, tensor(4096, 1024)], GEMM, 100);
  trace.step((step) => {
    before(step, tensor);
    step.op('aten::linear', [data, weight], product);
    // Beside 40 MiB that are there all along, in which the whole weight would fit too.
    allocate(512, 40 * MIB + 512);
    step.op('torch::autograd::AccumulateGrad', [weight], () => allocate(-512, 40 * MIB));
    step.span('user_annotation', 'Optimizer.step#Adam.step', () =>
      step.run('aten::_fused_adam_', null, 'multi_tensor_apply_kernel', 80),
    );
  });
  const { memory } = await trace.report();
  expect(Object.fromEntries(memory.atPeak.map(({ name, bytes }) => [name, bytes / MIB]))).toMatchObject({
    weights: 4,
    'optimizer state': 8,
  });
});
