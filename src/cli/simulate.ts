import { Command, Option } from '@commander-js/extra-typings';
import { listed } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import { parseJson } from '../core/json-file.ts';
import type { Gpu } from '../hardware/gpu.ts';
import { TIMED_GPU_ID } from '../hardware/sm-timing.ts';
import type { KernelDescription } from '../model/sm/kernel.ts';
import { BUILT_INS, type BuiltInOptions, DEFAULT_OPTIONS } from '../model/sm/kernels/index.ts';
import { requireNoProfile } from '../node/profile-guard.ts';
import { loadGpu, withTextOf } from '../node/user-files.ts';
import { requireWritable, writeOutput } from '../node/write-output.ts';
import { simulationText, sweepText } from '../report/simulation-text.ts';
import { simulationTrace } from '../report/simulation-trace.ts';
import { gpuOption, jsonOption, wholeNumber } from './arguments.ts';
import { printLines, printResult } from './output.ts';

const NAMES = [...BUILT_INS.keys()];

async function loadKernel(nameOrPath: string, gpu: Gpu, options: Partial<BuiltInOptions>): Promise<KernelDescription> {
  const { checkedKernel } = await import('../model/sm/kernel-schema.ts');
  const builtIn = BUILT_INS.get(nameOrPath);
  if (!builtIn && !/[.\\/]/.test(nameOrPath))
    throw new InputError(`no kernel is called "${nameOrPath}"; give a JSON file, or ${listed(NAMES, 'or')}`);
  for (const option of Object.keys(DEFAULT_OPTIONS) as (keyof BuiltInOptions)[]) {
    if (options[option] === undefined || builtIn?.takes.includes(option)) continue;
    const flag = option.replace(/[A-Z]/g, (capital) => `-${capital.toLowerCase()}`);
    const takers = NAMES.filter((name) => BUILT_INS.get(name)!.takes.includes(option));
    throw new InputError(`--${flag} is only for ${listed(takers)}`);
  }
  if (builtIn) return checkedKernel(builtIn.describe(gpu, { ...DEFAULT_OPTIONS, ...options }));
  return withTextOf(nameOrPath, (text) => checkedKernel(parseJson(text)));
}

const withDefault = (help: string, option: keyof BuiltInOptions): string =>
  `${help} (default: ${DEFAULT_OPTIONS[option]})`;

export const simulateCommand = new Command('simulate')
  .description("run a kernel's description on a model of one SM: time, pipe use, stall reasons and a timeline")
  .argument('<kernel>', `a JSON file, or ${listed(NAMES, 'or')}`)
  .addOption(gpuOption().default(TIMED_GPU_ID))
  .option('--warps-per-sm <count>', withDefault('copy: warps on each SM', 'warpsPerSm'), wholeNumber)
  .option('--bytes-per-load <bytes>', withDefault('copy: 1, 2, 4, 8 or 16 a thread', 'bytesPerLoad'), wholeNumber)
  .option('--loads-in-flight <count>', withDefault('copy: loads before the first store', 'loadsInFlight'), wholeNumber)
  .option('--stages <count>', withDefault('pipelined GEMMs: stages in the ring', 'stages'), wholeNumber)
  .option('--sweep', 'answer whether more warps would help')
  .addOption(new Option('--trace <file>', 'also write the timeline as a trace that Perfetto opens').conflicts('sweep'))
  .addOption(new Option('--describe', "print the kernel's description as JSON, to edit").conflicts(['sweep', 'trace']))
  .addOption(jsonOption())
  .action(async (nameOrPath, options) => {
    const gpu = await loadGpu(options.gpu);
    const kernel = await loadKernel(nameOrPath, gpu, options);
    if (options.describe) return printLines([JSON.stringify(kernel, null, 2)]);

    if (options.sweep) {
      const { sweepGrid, sweepResidency } = await import('../model/sm/sweep.ts');
      const builtIn = BUILT_INS.get(nameOrPath);
      const given = { ...DEFAULT_OPTIONS, ...options };
      const sweep = builtIn?.takes.includes('warpsPerSm')
        ? sweepGrid(gpu, (warpsPerSm) => builtIn.describe(gpu, { ...given, warpsPerSm }), given.warpsPerSm)
        : sweepResidency(gpu, kernel);
      return printResult(sweep, options.json, sweepText);
    }

    const { simulateChecked } = await import('../model/sm/simulate.ts');
    const simulation = simulateChecked(gpu, kernel);
    if (options.trace !== undefined) {
      if (simulation.cannotLaunch !== null) throw new InputError(`there is no trace: ${simulation.cannotLaunch}`);
      const inputs = BUILT_INS.has(nameOrPath) ? [options.gpu] : [options.gpu, nameOrPath];
      await requireWritable(options.trace, inputs);
      await requireNoProfile(options.trace);
      await writeOutput(options.trace, simulationTrace(simulation), inputs);
    }
    printResult(simulation, options.json, (_, screen) =>
      simulationText(simulation, screen, BUILT_INS.get(nameOrPath)?.work),
    );
  });
