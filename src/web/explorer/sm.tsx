import type { VNode } from 'preact';
import { counted } from '../../core/format.ts';
import { attempt, InputError } from '../../core/input-error.ts';
import { PARTITIONS_PER_SM, WARP_THREADS } from '../../hardware/architectures.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { residentBlocks } from '../../model/residency.ts';
import type { KernelDescription } from '../../model/sm/kernel.ts';
import { BUILT_INS, type BuiltInOptions, DEFAULT_OPTIONS } from '../../model/sm/kernels/index.ts';
import { playBack } from '../../model/sm/playback.ts';
import { simulationFacts } from '../../report/simulation-text.ts';
import { Facts, Problem, Section } from '../parts/blocks.tsx';
import { Choice, stepsFrom } from '../parts/controls.tsx';
import { change, textSetting } from '../state/route.ts';
import { chosenGpu } from './cards.tsx';
import { Frame, useSettled } from './frame.tsx';
import { type NumberSetting, SettingSlider, valueFor } from './setting.tsx';
import { SmPlayer } from './sm-player.tsx';

const SLIDERS: Readonly<Record<keyof BuiltInOptions, { label: string; stops: readonly number[] }>> = {
  warpsPerSm: { label: 'Warps an SM', stops: [1, 2, ...stepsFrom(4, 64, 4)] },
  bytesPerLoad: { label: 'Bytes a load', stops: [1, 2, 4, 8, 16] },
  loadsInFlight: { label: 'Loads in flight', stops: stepsFrom(1, 16, 1) },
  stages: { label: 'Stages', stops: stepsFrom(1, 6, 1) },
};
const EXAMPLES = {
  'Few warps wait for memory': { kernel: 'copy', warpsPerSm: 4 },
  'Many warps keep memory busy': { kernel: 'copy', warpsPerSm: 48, bytesPerLoad: 16 },
  'A branch idles half the lanes': { kernel: 'branch-divergent', window: 100, cycle: 40 },
  'Copies and matrix work in turn': { kernel: 'gemm-tma', stages: 1 },
  'Copies under matrix work': { kernel: 'gemm-tma', stages: 4, cycle: 2500 },
};

const settingFor = (name: keyof BuiltInOptions): NumberSetting => ({
  name,
  label: SLIDERS[name].label,
  initial: DEFAULT_OPTIONS[name],
});

/** The copy is one wave, so all its warps must be resident, however they are split into blocks. */
function requireRoom({ architecture }: Gpu, { registersPerThread }: KernelDescription, warps: number): void {
  const block = { threads: PARTITIONS_PER_SM * WARP_THREADS, registersPerThread, sharedBytes: 0 };
  const mostWarps = PARTITIONS_PER_SM * residentBlocks(architecture, block);
  if (warps > mostWarps && mostWarps < architecture.maxWarpsPerSm)
    throw new InputError(
      `With ${registersPerThread} registers a thread, an SM holds ${mostWarps} warps at most. Take fewer warps, or fewer or smaller loads.`,
    );
}

function played(name: string): ReturnType<typeof playBack> & { kernel: KernelDescription; work: string } {
  const [gpu, builtIn] = [chosenGpu(), BUILT_INS.get(name)];
  if (!builtIn) throw new InputError(`no kernel is called "${name}"`);
  const typed = builtIn.takes.map((option) => [option, valueFor(settingFor(option))]);
  const options: BuiltInOptions = { ...DEFAULT_OPTIONS, ...Object.fromEntries(typed) };
  const kernel = builtIn.describe(gpu, options);
  if (builtIn.takes.includes('warpsPerSm')) requireRoom(gpu, kernel, options.warpsPerSm);
  return { ...playBack(gpu, kernel), kernel, work: builtIn.work };
}

export function SmExplorer(): VNode {
  const name = textSetting('kernel', 'gemm-pipelined');
  const taken = BUILT_INS.get(name)?.takes ?? [];
  const key = JSON.stringify([name, ...['gpu', ...taken].map((setting) => textSetting(setting, 'as at first'))]);
  const result = useSettled(key, () => attempt(() => played(name)));
  return (
    <Frame
      title="One SM"
      examples={EXAMPLES}
      result={result}
      settings={
        <>
          <Choice
            label="Kernel"
            value={name}
            options={[...BUILT_INS].map(([each, { work }]) => [each, `${each}: ${work}`] as const)}
            onChange={(kernel) => change({ kernel, cycle: null })}
          />
          {taken.map((option) => (
            <SettingSlider key={option} setting={settingFor(option)} stops={SLIDERS[option].stops} />
          ))}
        </>
      }
    >
      {({ simulation, playback, kernel, work }) =>
        simulation.cannotLaunch !== null ? (
          <Problem text={`It cannot run: ${simulation.cannotLaunch}.`} />
        ) : (
          <>
            <p class="note launched">
              {work}, in {counted(kernel.blocks, 'block')} of {counted(kernel.threadsPerBlock, 'thread')}, with{' '}
              {kernel.registersPerThread} registers a thread. This SM holds {counted(playback.slotCount, 'warp')} at a
              time.
            </p>
            <SmPlayer playback={playback} />
            <Section title="The whole kernel, simulated">
              <Facts facts={simulationFacts(simulation, work)} />
              {simulation.extrapolated && (
                <p class="note">The cycles above are the start of a run with its loops and waves cut short.</p>
              )}
            </Section>
          </>
        )
      }
    </Frame>
  );
}
