// How the time and the memory of a job grow from 64 ranks to 640, as traces and as saved reports. Linear is 10 times,
// less the fixed costs. It exits with 1 where a limit is passed, and takes about two minutes.
import { deepStrictEqual } from 'node:assert';
import { execFileSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { digits } from '../src/core/format.ts';
import { analyzeFile } from '../src/index.ts';
import { costOf, report } from './cost.ts';
import { scratch } from './large-trace.ts';

const [NODE_RANKS, STEPS, LAYERS, LATE_RANK] = [8, 4, 64, 41];
const [LAYER_US, LATE_LAYER_US, TENSOR_US, GRADIENTS_US, GAP_US] = [1000, 1300, 200, 2000, 1];
const H100 = { id: 0, name: 'NVIDIA H100 80GB HBM3', computeMajor: 9, computeMinor: 0, numSms: 132 };

/** Each node splits the layers among its ranks, and the ranks at one place in all nodes sum their gradients. */
function traceOf(rank: number, size: number): string {
  const [node, place] = [Math.floor(rank / NODE_RANKS), rank % NODE_RANKS];
  const nodeLayerUs = node === Math.floor(LATE_RANK / NODE_RANKS) ? LATE_LAYER_US : LAYER_US;
  const ownLayerUs = rank === LATE_RANK ? LATE_LAYER_US : LAYER_US;
  const group = (name: string, firstRank: number, groupSize: number): object => ({
    'Collective name': 'allreduce',
    'In msg nelems': 1e7,
    dtype: 'BFloat16',
    'Group size': groupSize,
    'Process Group Name': `${name} ${firstRank}`,
    'Process Group Description': name,
    'Process Group Ranks': `[${firstRank}, ...]`,
  });
  const traceEvents: object[] = [];
  let [hostUs, gpuUs] = [1e6, 1e6];
  const onHost = (cat: string, name: string, ts: number, args = {}): void =>
    void traceEvents.push({ ph: 'X', cat, name, pid: 9, tid: 9, ts, dur: hostUs - ts, args });
  const launch = (name: string, dur: number, args = {}): void => {
    const correlation = traceEvents.length + 1;
    hostUs += 5;
    onHost('cuda_runtime', 'cudaLaunchKernel', hostUs - 5, { correlation });
    const ts = Math.max(hostUs, gpuUs + GAP_US);
    traceEvents.push({
      ph: 'X',
      cat: 'kernel',
      name,
      pid: 0,
      tid: 7,
      ts,
      dur,
      args: { ...args, correlation, stream: 7 },
    });
    gpuUs = ts + dur;
  };
  for (let step = 0; step < STEPS; step++) {
    const startUs = hostUs;
    for (let layer = 0; layer < LAYERS; layer++) {
      launch('nvjet_tst_128x256_64x4_NNT', ownLayerUs);
      launch(
        'ncclDevKernel_AllReduce',
        nodeLayerUs - ownLayerUs + TENSOR_US,
        group('mesh_tp', rank - place, NODE_RANKS),
      );
    }
    const waitUs = LAYERS * (LATE_LAYER_US - nodeLayerUs);
    launch('ncclDevKernel_AllReduce', waitUs + GRADIENTS_US, group('mesh_dp', place, size / NODE_RANKS));
    const calledUs = hostUs;
    hostUs = gpuUs + 2;
    onHost('cuda_runtime', 'cudaDeviceSynchronize', calledUs);
    onHost('user_annotation', `ProfilerStep#${step}`, startUs);
  }
  return JSON.stringify({ deviceProperties: [H100], distributedInfo: { rank, world_size: size }, traceEvents });
}

async function costsOf(size: number): Promise<Record<string, ReturnType<typeof costOf>>> {
  const [traces, reports] = [join(scratch, `${size}-traces`), join(scratch, `${size}-reports`)];
  for (const folder of [traces, reports]) mkdirSync(folder);
  for (let rank = 0; rank < size; rank++) {
    writeFileSync(join(traces, `${rank}.json`), traceOf(rank, size));
    writeFileSync(join(reports, `${rank}.json`), JSON.stringify(await analyzeFile(join(traces, `${rank}.json`))));
  }
  const analyze = (folder: string): ReturnType<typeof costOf> =>
    costOf(['dist/cli.js', 'analyze', folder, '--json', '--jobs', '2']);
  const { job } = JSON.parse(
    String(execFileSync(process.execPath, ['dist/cli.js', 'analyze', reports, '--json'], { maxBuffer: 2 ** 28 })),
  );
  deepStrictEqual([job.straggler.ranks, job.path.ranks[0].rank], [[LATE_RANK], LATE_RANK]);
  return { traces: analyze(traces), 'saved reports': analyze(reports) };
}

const [few, many] = [await costsOf(64), await costsOf(640)];
for (const [what, large] of Object.entries(many)) {
  const small = few[what]!;
  console.log(
    `${what}: ${[small, large].map(({ ms, peakMb }) => `${digits(ms / 1000)} s and ${digits(peakMb)} MB`).join(', then ')}`,
  );
  report(`Time for 640 ${what}, over that for 64`, large.ms / small.ms, 11);
  report(`Peak memory for 640 ${what}, over that for 64`, large.peakMb / small.peakMb, 4);
}
