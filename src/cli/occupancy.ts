import { Command, Option } from '@commander-js/extra-typings';
import { InputError } from '../core/input-error.ts';
import {
  parseBytes,
  parseGbPerSecond,
  parseGrid,
  parseGridInCell,
  parseSizes,
  parseTflopPerSecond,
  parseWholePercent,
} from '../core/values.ts';
import { type Gpu, NUMBER_TYPES, type NumberType } from '../hardware/gpu.ts';
import { type Launch, modelLaunch } from '../model/launch.ts';
import { type Achieved, adviseOnOccupancy } from '../model/occupancy-verdict.ts';
import { loadGpu, withTextOf } from '../node/user-files.ts';
import { moreOccupancyFact } from '../report/kernels-text.ts';
import { launchFacts, launchTable } from '../report/launch-text.ts';
import { facts, section } from '../report/terminal.ts';
import { asArgument, byteCount, gpuOption, jsonOption, sizes, wholeNumber } from './arguments.ts';
import { printNote, printResult } from './output.ts';

const COLUMNS = {
  threads: ['block', 'block size', 'threads per block'],
  registers: ['regs', 'registers per thread', 'regs per thread'],
  dynamic_shared_bytes: ['shared', 'shared bytes', 'shared memory', 'smem', 'dynamic shared', 'dynamic shared memory'],
  static_shared_bytes: ['static shared', 'static shared memory', 'static smem'],
  grid: ['blocks', 'grid size'],
  barriers: [],
  carveout: [],
  cluster: ['cluster size'],
};

async function launchesFromCsv(gpu: Gpu, text: string): Promise<Launch[]> {
  const { mapRecords } = await import('../core/csv.ts');
  return mapRecords(
    text,
    COLUMNS,
    ['threads', 'registers', 'dynamic_shared_bytes'],
    (row) =>
      modelLaunch(gpu, {
        grid: row.value('grid', parseGridInCell),
        block: row.value('threads', parseSizes)!,
        registersPerThread: row.integer('registers')!,
        sharedBytes:
          row.value('dynamic_shared_bytes', parseBytes)! + (row.value('static_shared_bytes', parseBytes) ?? 0),
        barriers: row.integer('barriers'),
        carveoutPercent: row.value('carveout', parseWholePercent),
        clusterBlocks: row.integer('cluster'),
      }),
    printNote,
  );
}

function achievedShares(
  gpu: Gpu,
  gbPerSecond: number | undefined,
  tflops: number | undefined,
  dtype: NumberType,
): Achieved {
  const peak = gpu.peakTflops[dtype];
  if (tflops && !peak) throw new InputError(`${gpu.name} has no ${dtype} peak; pass --dtype`);
  if (tflops && tflops > 1.1 * peak!)
    throw new InputError(
      `--achieved-tflops ${tflops} is above the ${dtype} peak of ${gpu.name}, ${peak}; check --dtype`,
    );
  if (gbPerSecond && gbPerSecond > 3 * gpu.l2GbPerSecond)
    throw new InputError(`--achieved-gbps ${gbPerSecond} is beyond any cache of ${gpu.name}; give gigabytes a second`);
  return {
    bandwidthShare: gbPerSecond ? gbPerSecond / gpu.memoryGbPerSecond : null,
    computeShare: tflops ? tflops / peak! : null,
  };
}

const ONE_LAUNCH = [
  'grid',
  'block',
  'registers',
  'shared',
  'barriers',
  'carveout',
  'cluster',
  'achievedGbps',
  'achievedTflops',
];

export const occupancyCommand = new Command('occupancy')
  .description('work out resident blocks, occupancy and waves for a launch, as the driver does')
  .addOption(gpuOption().makeOptionMandatory())
  .option('--grid <x,y,z>', 'blocks in the grid', asArgument(parseGrid))
  .option('--block <x,y,z>', 'threads in a block', sizes)
  .option('--registers <count>', 'registers a thread', wholeNumber)
  .option('--shared <bytes>', 'shared memory a block, static plus dynamic: 12544 or 100KB (default: 0)', byteCount)
  .option('--barriers <count>', 'named barriers that a block uses', wholeNumber)
  .option('--carveout <percent>', "the kernel's preferred shared-memory carve-out", asArgument(parseWholePercent))
  .option('--cluster <blocks>', 'blocks in a cluster', wholeNumber)
  .option(
    '--achieved-gbps <rate>',
    'measured memory bandwidth, to judge whether more occupancy would help',
    asArgument(parseGbPerSecond),
  )
  .option('--achieved-tflops <rate>', 'measured arithmetic rate, likewise', asArgument(parseTflopPerSecond))
  .addOption(
    new Option('--dtype <type>', 'the number type of --achieved-tflops').choices(NUMBER_TYPES).default('fp16' as const),
  )
  .addOption(
    new Option('--from <csv>', 'many launches: threads, registers, dynamic_shared_bytes and maybe grid').conflicts(
      ONE_LAUNCH,
    ),
  )
  .addOption(jsonOption())
  .action(async (options) => {
    const gpu = await loadGpu(options.gpu);
    if (options.from !== undefined)
      return printResult(
        await withTextOf(options.from, (text) => launchesFromCsv(gpu, text)),
        options.json,
        launchTable,
      );
    if (!options.block || options.registers === undefined)
      throw new InputError('give --block and --registers, or --from FILE.csv');

    const launch = modelLaunch(gpu, {
      grid: options.grid,
      block: options.block,
      registersPerThread: options.registers,
      sharedBytes: options.shared ?? 0,
      barriers: options.barriers,
      carveoutPercent: options.carveout,
      clusterBlocks: options.cluster,
    });
    const { achievedGbps, achievedTflops, dtype } = options;
    const advice =
      achievedGbps || achievedTflops
        ? adviseOnOccupancy(launch, achievedShares(gpu, achievedGbps, achievedTflops, dtype))
        : null;
    const result = {
      ...launch,
      occupancyVerdict: advice?.verdict ?? 'unknown',
      occupancyReason: advice?.reason ?? 'no achieved rate was given',
    };
    printResult(result, options.json, (_, screen) =>
      section(
        `${gpu.name} · ${gpu.smCount} SMs · compute capability ${gpu.architecture.computeCapability}`,
        facts([...launchFacts(launch), ...(advice ? [moreOccupancyFact(advice.verdict, advice.reason)] : [])], screen),
        screen,
      ),
    );
  });
