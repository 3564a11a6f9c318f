// Simulates a job from each rank's program, and writes the traces that its ranks would record. It shares nothing with
// the product's replay, and knows the order of the work where that has to infer it. So a job that is simulated with a
// fault and without it gives the true saving.
//
// Every time is a function that is worked out when it is first asked for, since it may depend on any other rank.
import { H100 } from './trace-builder.ts';

const [CALL_US, LATENCY_US, GAP_US, COMPUTE_STREAM] = [6, 8, 1, 7];

function lazy(work) {
  let value = null;
  return () => {
    value ??= work();
    return value;
  };
}

class Rank {
  spans = [];
  stepEnds = [];
  private host = () => 0;
  private streams = new Map();
  private awaited = [];
  private counts = new Map();

  constructor(
    readonly rank,
    private job,
  ) {}

  pause(us) {
    const before = this.host;
    this.host = lazy(() => before() + us * this.job.hostScale);
  }

  span(cat, name, args, body) {
    const span = { cat, name, args, pid: 100, tid: 100, start: this.host };
    this.spans.push(span);
    const result = body();
    span.end = this.host;
    return result;
  }

  /** Loads a batch, in code that the profiler does not slow. */
  load(us) {
    const before = this.host;
    this.span('user_annotation', 'enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__', {}, () => {
      this.host = lazy(() => before() + us);
    });
  }

  private launch(name, stream, follows, args, endOf) {
    const [called, correlation] = [this.host, this.spans.length + 1];
    this.span('cuda_runtime', 'cudaLaunchKernel', { correlation }, () => this.pause(CALL_US));
    const earlier = [this.streams.get(stream), ...follows].filter(Boolean);
    const start = lazy(() => Math.max(called() + LATENCY_US, ...earlier.map((end) => end() + GAP_US)));
    const end = lazy(() => endOf(start));
    this.streams.set(stream, end);
    this.spans.push({
      cat: 'kernel',
      name,
      pid: 0,
      tid: stream,
      args: { ...args, correlation, device: 0, stream },
      start,
      end,
    });
    return { start, end };
  }

  compute(us, { name = 'nvjet_tst_128x256_64x4_NNT', hostUs = 4 } = {}) {
    this.span('cpu_op', 'aten::mm', { 'Input Dims': [[]], 'Input type': [''] }, () => {
      this.pause(hostUs);
      this.launch(name, COMPUTE_STREAM, this.awaited.splice(0), {}, (start) => start() + us);
    });
  }

  /** The calls that meet are those with the same key and the same number under it. */
  private meet(keys, kernel, stream, args, transferUs) {
    const meetings = keys.map((key) => {
      this.counts.set(key, (this.counts.get(key) ?? 0) + 1);
      const id = `${key} ${this.counts.get(key)}`;
      if (!this.job.meetings.has(id)) {
        const starts = [];
        this.job.meetings.set(id, { starts, begins: lazy(() => Math.max(...starts.map((start) => start()))) });
      }
      return this.job.meetings.get(id);
    });
    const follows = [this.streams.get(COMPUTE_STREAM), ...this.awaited];
    const endOf = () => Math.max(...meetings.map(({ begins }) => begins())) + transferUs * this.job.transferScale;
    const { start, end } = this.launch(kernel, stream, follows, args, endOf);
    for (const { starts } of meetings) starts.push(start);
    return end;
  }

  private record(name, { ranks, name: groupName = '0', description = 'undefined' }, elements) {
    return {
      'Collective name': name,
      'In msg nelems': elements,
      'Out msg nelems': elements,
      dtype: 'BFloat16',
      'Group size': ranks.length,
      'Process Group Name': groupName,
      'Process Group Description': description,
      // The profiler cuts a long list in the middle.
      'Process Group Ranks': `[${(ranks.length > 30 ? [...ranks.slice(0, 29), '...', ranks.at(-1)] : ranks).join(', ')}]`,
      Rank: ranks.indexOf(this.rank),
    };
  }

  /** Returns what `wait` takes. */
  startAllReduce(transferUs, group = this.job.world, elements = 1e7) {
    const args = this.record('allreduce', group, elements);
    const stream = 20 + Number(group.name ?? 0);
    return this.span('cpu_op', 'record_param_comms', args, () =>
      this.meet([`group ${group.name}`], 'ncclDevKernel_AllReduce_Sum_bf16_RING_LL', stream, args, transferUs),
    );
  }

  wait(end) {
    this.awaited.push(end);
  }

  allReduce(...args) {
    this.wait(this.startAllReduce(...args));
  }

  /** Each leg is `{ to }` or `{ from }`. Several are recorded as batch_isend_irecv leaves them: one kernel follows. */
  exchange(transferUs, ...legs) {
    const keys = legs.map(({ to = this.rank, from = this.rank }) => `${from} to ${to}`);
    const records = legs.map(({ to, from }) => ({
      ...this.record(to === undefined ? 'recv' : 'send', this.job.world, 1e6),
      ...(to === undefined ? { 'Src Rank': from } : { 'Dst Rank': to }),
    }));
    const launch = (args) => this.wait(this.meet(keys, 'ncclDevKernel_SendRecv', 19, args, transferUs));
    if (legs.length === 1) return this.span('cpu_op', 'record_param_comms', records[0], () => launch(records[0]));
    for (const record of records) this.span('cpu_op', 'record_param_comms', record, () => this.pause(2));
    return this.span('user_annotation', 'nccl:coalesced', {}, () => launch({}));
  }

  sync() {
    const ends = [this.host, ...this.streams.values()];
    this.span('cuda_runtime', 'cudaDeviceSynchronize', {}, () => {
      this.host = lazy(() => Math.max(...ends.map((end) => end())) + 2);
    });
  }

  step(name, body) {
    this.span('user_annotation', name, {}, body);
    const ends = [this.host, ...this.streams.values()];
    this.stepEnds.push(() => Math.max(...ends.map((end) => end())));
  }
}

/** `program(rank, step)` issues one step. `stepUs` is the mean of the steps after the first. */
export function simulateJob(
  size,
  program,
  { steps = 4, hostScale = 1, transferScale = 1, stepName = (step) => `ProfilerStep#${step}` } = {},
) {
  const job = { world: { ranks: [...Array(size).keys()] }, meetings: new Map(), hostScale, transferScale };
  const ranks = job.world.ranks.map((rank) => new Rank(rank, job));
  const endsUs = [];
  for (let step = 0; step < steps; step++) {
    for (const rank of ranks) rank.step(stepName(step), () => program(rank, step));
    endsUs.push(Math.max(...ranks.map(({ stepEnds }) => stepEnds[step]())));
  }
  // No two hosts share a clock.
  const eventsOf = ({ rank, spans }) =>
    spans.map(({ start, end, ...span }) => ({
      ph: 'X',
      ...span,
      ts: 1e6 + rank * 54_321 + start(),
      dur: end() - start(),
    }));
  const textOf = (header, traceEvents) =>
    JSON.stringify({ schemaVersion: 1, deviceProperties: [H100], ...header, traceEvents });
  return {
    size,
    stepUs: (endsUs.at(-1) - endsUs[0]) / (steps - 1),
    trace: (rank) => textOf({ distributedInfo: { rank, world_size: size } }, eventsOf(ranks[rank])),
    /** As a tool that merges traces writes them. `order` is that of the ranks in the file. */
    oneFile: (order) =>
      textOf(
        {},
        order.flatMap((rank, place) =>
          eventsOf(ranks[rank]).map((event) => ({
            ...event,
            pid: event.pid + place,
            args: event.cat === 'kernel' ? { ...event.args, device: place } : event.args,
          })),
        ),
      ),
  };
}

/** Data parallelism: buckets of gradients are summed beside the backward pass, and the update waits for all. */
export const dataParallel =
  (unusual = () => ({})) =>
  (rank, step) => {
    const { loadUs = 100, layerUs = 1000, updateUs = 500, transferUs = 700 } = unusual(rank.rank, step);
    rank.load(loadUs);
    for (let layer = 0; layer < 6; layer++) rank.compute(layerUs);
    const buckets = [0, 1, 2].map(() => {
      for (let layer = 0; layer < 2; layer++) rank.compute(2 * layerUs);
      return rank.startAllReduce(transferUs);
    });
    for (const bucket of buckets) rank.wait(bucket);
    rank.compute(updateUs, { name: 'multi_tensor_apply_kernel' });
    rank.sync();
  };

/** One forward and one backward pass in turn, as Megatron schedules them. The batch is the same at any `microBatches`. */
export const pipelineParallel =
  ({ stages, microBatches, layersOf = () => 4, transferUs = 40 }) =>
  (rank) => {
    const stage = rank.rank;
    const pass = (cost) => {
      for (let layer = 0; layer < layersOf(stage); layer++) rank.compute((cost * 2000) / microBatches);
    };
    const exchange = (...legs) => {
      const real = legs.filter((leg) => leg && (leg.to ?? leg.from) >= 0 && (leg.to ?? leg.from) < stages);
      if (real.length > 0) rank.exchange(transferUs, ...real);
    };
    const ahead = Math.min(microBatches, stages - 1 - stage);
    for (let turn = 0; turn < ahead; turn++) {
      exchange({ from: stage - 1 });
      pass(1);
      exchange({ to: stage + 1 });
    }
    if (ahead < microBatches) exchange({ from: stage - 1 });
    for (let turn = ahead; turn < microBatches; turn++) {
      pass(1);
      exchange({ to: stage + 1 }, { from: stage + 1 });
      pass(2);
      exchange({ to: stage - 1 }, turn + 1 < microBatches && { from: stage - 1 });
    }
    for (let turn = 0; turn < ahead; turn++) {
      exchange({ from: stage + 1 });
      pass(2);
      exchange({ to: stage - 1 });
    }
    rank.allReduce(20, undefined, 1);
    rank.sync();
  };

/** Groups of `width` neighbours split each layer, and the ranks at one place in them sum their gradients. */
export const tensorAndDataParallel =
  (size, width, unusual = () => ({})) =>
  (rank) => {
    const { layerUs = 1000, gradientsUs = 2000, layers = 4 } = unusual(rank.rank);
    const [row, column] = [Math.floor(rank.rank / width), rank.rank % width];
    const group = (name, description, length, rankAt) => ({
      name: String(name),
      description,
      ranks: Array.from({ length }, (_, at) => rankAt(at)),
    });
    const tensor = group(1 + width + row, 'mesh_tp', width, (at) => row * width + at);
    for (let layer = 0; layer < layers; layer++) {
      rank.compute(layerUs);
      rank.allReduce(200, tensor);
    }
    rank.allReduce(
      gradientsUs,
      group(1 + column, 'mesh_dp', size / width, (at) => at * width + column),
    );
    rank.sync();
  };
