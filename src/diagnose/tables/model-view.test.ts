import { describe, expect, test } from 'vitest';
import { bf16, fp32, H100, int64, TraceBuilder } from '../../../test/support/trace-builder.ts';
import { JobMerger } from '../../job/job-merger.ts';
import { memorySentences } from '../../report/memory-text.ts';
import { modulesToShow } from '../../report/modules-text.ts';
import { peakBytesAt } from '../../result/memory.ts';

const MIB = 2 ** 20;

class Model extends TraceBuilder {
  totalBytes = 0;

  module(name, body) {
    return this.span('python_function', `nn.Module: ${name}`, () => body(this.pause(1))).pause(1);
  }

  forward(sequence, us, inputs = null, body = () => {}) {
    const launch = () => body(this.kernel('forward', us));
    return this.op('aten::linear', inputs, launch, { 'Sequence number': sequence }).pause(1);
  }

  node(name, sequence, body, inputs = null) {
    const args = sequence === null ? {} : { 'Sequence number': sequence };
    return this.op(
      `autograd::engine::evaluate_function: ${name}`,
      null,
      () => this.op(name, inputs, () => body(this), args),
      args,
    ).pause(1);
  }

  backward(sequence, us) {
    return this.node('AddmmBackward0', sequence, () => this.run('aten::mm', null, 'backward', us));
  }

  stores(weight, body = () => {}) {
    return this.node('torch::autograd::AccumulateGrad', null, body, [weight]);
  }

  optimizer(body, name = 'AdamW') {
    return this.span('user_annotation', `Optimizer.step#${name}.step`, () => body(this.pause(1))).pause(1);
  }

  /** A negative size frees. */
  memory(address, mib) {
    this.totalBytes += mib * MIB;
    const args = { 'Device Id': 0, Addr: address, Bytes: mib * MIB, 'Total Allocated': this.totalBytes };
    this.events.push({ ph: 'i', name: '[memory]', pid: 9, tid: 9, ts: this.pause(1).hostUs, args });
    return this.pause(1);
  }
}

const rowsOf = ({ modules }) =>
  modules.map(({ depth, name, instances, forwardUs, backwardUs }) => [depth, name, instances, forwardUs, backwardUs]);

test('an optimiser inside the backward pass keeps its state, and no set of gradients', async () => {
  const weight = fp32(1024, 1024);
  const model = new Model();
  model.totalBytes = 36 * MIB;
  model.step(() => {
    model.forward(1, 100, [fp32(8, 1024), weight], () => model.memory(1, 1)).backward(1, 200);
    for (const _ of [1, 2, 3])
      model.stores(weight, () => model.optimizer(() => model.run('aten::addcdiv_', [weight], 'adam', 30)));
    model.memory(1, -1);
  });
  const parts = Object.fromEntries((await model.report()).memory.atPeak.map(({ name, bytes }) => [name, bytes / MIB]));
  expect([parts.weights, parts.gradients, parts['optimizer state']]).toEqual([12, undefined, 24]);
});

describe('phases', () => {
  const passes = (model) => model.forward(1, 100).backward(1, 200);
  const update = (model) => model.run('aten::_fused_adamw_', null, 'adam', 30);

  test('clipping counts with the optimiser, and collectives with nothing', async () => {
    const { steps } = await new Model()
      .step(
        (model) =>
          passes(model)
            .kernel('ncclDevKernel_AllReduce', 500, { stream: 9 })
            .run('aten::_foreach_norm', null, 'norm', 7)
            .optimizer(update),
        { count: 2 },
      )
      .report();
    expect(steps.phases).toEqual({ forwardUs: 100, backwardUs: 200, optimizerUs: 37, unknownUs: 0 });
  });

  test("passes that run inside the optimiser's closure keep their phases", async () => {
    const { steps } = await new Model().step((model) => model.optimizer(() => update(passes(model)))).report();
    expect(steps.phases).toEqual({ forwardUs: 100, backwardUs: 200, optimizerUs: 30, unknownUs: 0 });
  });

  test('a graph that may hold both passes is not called forward', async () => {
    const { steps } = await new Model()
      .step((model) => model.gpuEvent('cudaGraphLaunch', 'kernel', 'replayed', 300, {}).pause(1).optimizer(update))
      .report();
    expect(steps.phases).toEqual({ forwardUs: 0, backwardUs: 0, optimizerUs: 30, unknownUs: 300 });
  });

  test('what was not recorded is null, with the setting that records it', async () => {
    const report = await new Model().step((model) => model.forward(1, 100)).report();
    expect(report).toMatchObject({ steps: { phases: null }, modules: [], memory: null });
    expect(report.notRecorded.modules).toContain('with_stack=True');
    expect(report.notRecorded.memory).toContain('profile_memory=True');
  });
});

describe('modules', () => {
  const twoBlocks = (model, headUs = 40) =>
    model
      .module('Net_0', () => {
        for (const layer of [0, 1])
          model.module(`Block_${layer}`, () =>
            model.module(`Linear_${layer}`, () => model.forward(1 + 2 * layer, 100)).forward(2 + 2 * layer, 10),
          );
        model.module('Linear_2', () => model.forward(5, headUs));
      })
      .forward(6, 3)
      .backward(6, 4)
      .backward(5, 80)
      .stores(fp32(8), () => model.run('aten::add_', null, 'add', 1))
      .backward(4, 20)
      .backward(3, 200)
      .backward(2, 20)
      .backward(1, 200);

  test('backward kernels go to the module of their forward op, and like layers fold', async () => {
    const report = await new Model().step(twoBlocks).report();
    expect(rowsOf(report)).toEqual([
      [0, 'Net', 1, 260, 521],
      [1, 'Block', 2, 220, 440],
      [2, 'Linear', 2, 200, 400],
      [1, 'Linear', 1, 40, 81],
    ]);
    expect(report.modules[1].ownUs).toBe(60);
  });

  test('modules of one type with different parts stay apart, and a short table leaves out wrappers', async () => {
    const stack = (model, index, part) =>
      model.module(`Stack_${index}`, () => model.module(`${part}_0`, () => model.forward(index, 10 + index)));
    const report = await new Model()
      .step((model) => model.module('Net_0', () => stack(stack(model, 1, 'Encoder'), 2, 'Decoder')))
      .report();
    expect(report.modules.map(({ name }) => name)).toEqual(['Net', 'Stack', 'Encoder', 'Stack (2)', 'Decoder']);
    expect(modulesToShow(report, 3).map(({ name, depth }) => `${depth} ${name}`)).toEqual([
      '0 Net',
      '1 Stack',
      '1 Stack (2)',
    ]);
  });

  // The thread that recomputes numbers its ops afresh, here with the number that the head had.
  test('a reentrant checkpoint recomputes and differentiates in its own layer', async () => {
    const report = await new Model()
      .step((model) =>
        model
          .module('Net_0', () =>
            model
              .op('CheckpointFunction', null, () => model.module('Block_0', () => model.kernel('forward', 100)), {
                'Sequence number': 1,
              })
              .module('Head_0', () => model.forward(2, 10)),
          )
          .backward(2, 20)
          .node('CheckpointFunctionBackward', 1, () =>
            model.module('Block_0', () => model.forward(2, 100)).backward(2, 200),
          ),
      )
      .report();
    expect(rowsOf(report).slice(1)).toEqual([
      [1, 'Block', 1, 100, 300],
      [1, 'Head', 1, 10, 20],
    ]);
  });

  test("without stacks, FSDP's ranges name the layers", async () => {
    const range = (model, name) => model.span('user_annotation', `FSDP::${name}`, () => model.pause(2));
    const report = await new Model()
      .step((model) => {
        for (const layer of [0, 1])
          range(range(model, `pre_forward (layers.${layer})`).forward(layer, 50), `post_forward (layers.${layer})`);
        model.backward(1, 70).backward(0, 70);
      })
      .report();
    expect(rowsOf(report)).toEqual([[0, 'layers.*', 2, 100, 140]]);
  });

  test('a job has the modules of the average rank and the memory of the fullest', async () => {
    const merger = new JobMerger();
    for (const rank of [0, 1]) {
      const model = new Model({ deviceProperties: [H100], distributedInfo: { rank, world_size: 2 } });
      merger.add(await model.step(() => twoBlocks(model, 40 + 20 * rank).memory(1, 5 + rank)).report(), `${rank}`);
    }
    const job = merger.finish();
    expect(rowsOf(job).at(-1)).toEqual([1, 'Linear', 1, 50, 81]);
    expect(job.steps.phases.forwardUs).toBe(273);
    expect(job.memory.rank).toBe(1);
  });
});

describe('memory', () => {
  const weight = fp32(4096, 1024);
  // 16 MiB of weights with 32 of Adam's state and 16 of old gradients, 2 of input and 5 that nothing explains.
  async function trainingStep({ residentMib = 71, optimizerMib = 16 } = {}) {
    const model = new Model({ deviceProperties: [{ ...H100, totalGlobalMem: 1000 * MIB }] });
    model.totalBytes = residentMib * MIB;
    const cast = () => model.op('aten::to', [weight], () => model.memory(2, 8));
    return model
      .step(() =>
        model
          .memory(1, -16)
          .module('Linear_0', () => model.forward(1, 100, [fp32(512, 1024), weight], () => cast().memory(3, 40)))
          .node('AddmmBackward0', 1, () =>
            model.op('aten::mm', [bf16(4096, 512), bf16(512, 1024)], () =>
              model.kernel('backward', 200).memory(4, 20).memory(1, 16).memory(4, -20).memory(3, -40).memory(2, -8),
            ),
          )
          .stores(weight)
          // As a reentrant checkpoint does for its input.
          .stores(fp32(512, 1024))
          .optimizer(() => model.kernel('adam', 10).memory(5, optimizerMib).memory(5, -optimizerMib)),
      )
      .report();
  }
  const mibOf = ({ atPeak }) => Object.fromEntries(atPeak.map(({ name, bytes }) => [name, bytes / MIB]));

  test('the peak is split by what it holds', async () => {
    const { memory, modules, steps } = await trainingStep();
    expect(steps.peakAllocatedBytes).toBe(139 * MIB);
    expect(mibOf(memory)).toEqual({
      weights: 16,
      'optimizer state': 32,
      gradients: 16,
      'copies of weights': 8,
      inputs: 2,
      activations: 40,
      temporaries: 20,
      other: 5,
    });
    expect(memory.peak).toMatchObject({ phase: 'backward', op: 'AddmmBackward0', module: 'Linear' });
    expect(modules[0].activationBytes).toBe(40 * MIB);
  });

  // In the backward pass 77 MiB are fixed and 62 grow. In the optimiser 69 + 50 are fixed and 2 grow.
  test('at another batch the peak may move to another moment', async () => {
    const { memory } = await trainingStep({ optimizerMib: 50 });
    expect([0.5, 1, 2].map((scale) => peakBytesAt(memory, scale) / MIB)).toEqual([120, 139, 201]);
    expect(memory.largestBatchScale).toBeCloseTo((900 - 77) / 62);
    expect(memorySentences(memory).at(-1)).toMatch(/13.3 times the batch .* 6,800, if the batch is the 512/);
  });

  test('weights that cannot be there, as when they are sharded, are not claimed', async () => {
    const { memory } = await trainingStep({ residentMib: 16 + 12 });
    expect(mibOf(memory)).not.toHaveProperty('weights');
    expect(mibOf(memory).other).toBe(10);
  });

  test('logits grow with the batch, also where there are as many tokens as the layer is wide', async () => {
    const model = new Model();
    model.totalBytes = 16 * MIB;
    const logits = fp32(1024, 4096);
    const { memory } = await model
      .forward(1, 10, [fp32(2, 512, 1024), weight], () =>
        model.op('aten::mm', [fp32(1024, 1024), logits], () => model.memory(1, 16)),
      )
      .op('aten::_log_softmax', [logits], () => model.memory(2, 16))
      .node('LogSoftmaxBackward0', 1, () =>
        model.op('aten::_log_softmax_backward_data', [logits, logits], () => model.memory(3, 16).memory(3, -16)),
      )
      .stores(weight)
      .report();
    expect(peakBytesAt(memory, 2) / MIB).toBe(16 + 2 * 48);
  });

  test('a step that replays a graph, whose tensors are not seen, gets no largest batch', async () => {
    const { memory } = await new Model()
      .forward(1, 10, [fp32(8, 1024), weight], (model) => model.memory(1, 1))
      .gpuEvent('cudaGraphLaunch', 'kernel', 'replayed', 300, {})
      .report();
    expect(peakBytesAt(memory, 2)).toBeNull();
    expect(memorySentences(memory).at(-1)).toContain('graphs off');
  });

  test('a table that is also the output layer counts once', async () => {
    const model = new Model();
    model.totalBytes = 17 * MIB;
    const { memory } = await model
      .op('aten::embedding', [weight, int64(8, 16)], () => model.kernel('gather', 5).memory(1, 0.5))
      .forward(1, 10, [fp32(8, 16, 1024), weight], () => model.memory(2, 2))
      .report();
    expect(mibOf(memory)).toMatchObject({ weights: 16, activations: 2.5 });
  });
});
