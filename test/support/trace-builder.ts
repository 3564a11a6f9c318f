// Writes small PyTorch traces from a few readable lines, with a host that issues calls and a GPU that queues them.
import { diagnose } from '../../src/diagnose/diagnose.ts';
import { loadDemangler } from '../../src/node/demangler.ts';
import { readAs } from '../../src/profile/read-profile.ts';
import { PROFILE_FORMAT_READERS } from '../../src/profile/readers/index.ts';

export const H100 = { id: 0, name: 'NVIDIA H100 80GB HBM3', computeMajor: 9, computeMinor: 0, numSms: 132 };
export const ELEMENTWISE =
  'void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float> >(int)';
const LAUNCH_US = 5;
const GAP_US = 1;

const tensor =
  (type) =>
  (...dims) => ({ type, dims, value: '' });
export const bf16 = tensor('c10::BFloat16');
export const fp32 = tensor('float');
export const int64 = tensor('long int');
export const scalar = (value) => ({ type: 'Scalar', dims: [], value: String(value) });
export const tensorList = (...dims) => ({ type: 'TensorList', dims, value: '' });

export class TraceBuilder {
  events = [];
  hostUs = 1_000_000;
  streamEndsUs = new Map();
  private ids = 0;
  private steps = 0;

  constructor(private readonly header = { deviceProperties: [H100] }) {}

  span(cat, name, body, args = {}) {
    const event = { ph: 'X', cat, name, pid: 9, tid: 9, ts: this.hostUs, dur: 0, args };
    this.events.push(event);
    body();
    event.dur = this.hostUs - event.ts;
    return this;
  }

  pause(us) {
    this.hostUs += us;
    return this;
  }

  /** Each step ends by waiting for the GPU, unless told not to. */
  step(body, { count = 1, sync = true } = {}) {
    for (let index = 0; index < count; index++)
      this.span('user_annotation', `ProfilerStep#${++this.steps}`, () => {
        body(this);
        if (sync) this.sync();
      });
    return this;
  }

  op(name, inputs, body, { hostUs = 5, ...args } = {}) {
    const shapes = inputs && {
      'Input Dims': inputs.map((input) => input.dims),
      'Input type': inputs.map((input) => input.type),
      'Concrete Inputs': inputs.map((input) => input.value),
      ...(inputs.some((input) => input.strides) && { 'Input Strides': inputs.map((input) => input.strides ?? []) }),
    };
    return this.span('cpu_op', name, () => body(this.pause(hostUs)), { 'External id': ++this.ids, ...shapes, ...args });
  }

  /** An op that launches one kernel. */
  run(name, inputs, kernel, us, options = {}) {
    return this.op(name, inputs, () => this.kernel(kernel, us, options), { hostUs: options.hostUs ?? 5 });
  }

  gpuEvent(call, cat, name, us, { stream = 7, device = 0, after = 0, ...args }) {
    const correlation = ++this.ids + 100_000;
    this.span('cuda_runtime', call, () => this.pause(LAUNCH_US), { correlation });
    const ts = Math.max(this.hostUs, (this.streamEndsUs.get(stream) ?? 0) + GAP_US, after + GAP_US);
    this.streamEndsUs.set(stream, ts + us);
    this.events.push({
      ph: 'X',
      cat,
      name,
      pid: device,
      tid: stream,
      ts,
      dur: us,
      args: { device, stream, correlation, ...args },
    });
    return this;
  }

  kernel(name, us, { blocks = 4096, threads = 128, registers = 32, shared = 0, hostUs: _, ...args } = {}) {
    const config = {
      grid: [blocks, 1, 1],
      block: [threads, 1, 1],
      'registers per thread': registers,
      'shared memory': shared,
    };
    return this.gpuEvent('cudaLaunchKernel', 'kernel', name, us, { ...config, ...args });
  }

  copy(name, us, bytes, args = {}) {
    return this.gpuEvent('cudaMemcpyAsync', 'gpu_memcpy', name, us, { bytes, ...args });
  }

  sync(call = 'cudaDeviceSynchronize') {
    return this.span('cuda_runtime', call, () => {
      this.hostUs = Math.max(this.hostUs, ...this.streamEndsUs.values()) + 2;
    });
  }

  text() {
    return JSON.stringify({ schemaVersion: 1, ...this.header, traceEvents: this.events }, null, 1);
  }

  async report(options = {}) {
    return diagnose([await readText(this.text())], options);
  }
}

export function readText(text, chunkBytes = 1 << 20) {
  const bytes = typeof text === 'string' ? Buffer.from(text) : text;
  return readAs(
    {
      demangler: loadDemangler,
      *chunks() {
        for (let start = 0; start < bytes.length; start += chunkBytes) yield bytes.subarray(start, start + chunkBytes);
      },
    },
    PROFILE_FORMAT_READERS,
  );
}

export const findingFor = (report, fix) => report.findings.find((finding) => finding.fix === fix);
