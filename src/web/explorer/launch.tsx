import type { VNode } from 'preact';
import { counted, listed, percent, waveCount, whole } from '../../core/format.ts';
import { attempt, InputError } from '../../core/input-error.ts';
import { product } from '../../core/numbers.ts';
import { parseBytes, parseGrid, parseSizes } from '../../core/values.ts';
import {
  MAX_REGISTERS_PER_THREAD,
  MAX_THREADS_PER_BLOCK,
  maxSharedBytesPerBlock,
  WARP_THREADS,
} from '../../hardware/architectures.ts';
import type { SmArray } from '../../hardware/gpu.ts';
import { type Launch, modelLaunch } from '../../model/launch.ts';
import { limiterWords } from '../../model/occupancy-verdict.ts';
import { launchFacts } from '../../report/launch-text.ts';
import { Facts, Figures, Problem, Section } from '../parts/blocks.tsx';
import { stepsFrom } from '../parts/controls.tsx';
import { OccupancyCurves, WarpSlots } from '../parts/occupancy.tsx';
import { Waves } from '../parts/waves.tsx';
import { textSetting } from '../state/route.ts';
import { chosenSms } from './cards.tsx';
import { Frame } from './frame.tsx';
import { type NumberSetting, SettingSlider, textOf, valueFor } from './setting.tsx';

const BLOCKS: NumberSetting = {
  name: 'blocks',
  label: 'Blocks',
  initial: 600,
  parse: (text) => product(parseGrid(text)),
};
const THREADS: NumberSetting = {
  name: 'threads',
  label: 'Block size',
  initial: 256,
  parse: (text) => product(parseSizes(text)),
};
const REGISTERS: NumberSetting = { name: 'registers', label: 'Registers', initial: 64, mayBeZero: true };
const SHARED: NumberSetting = { name: 'shared', label: 'Shared bytes', initial: 0, parse: parseBytes, mayBeZero: true };
const SETTING_WORDS: Readonly<Record<string, string>> = {
  gpu: 'NVIDIA card',
  blocks: 'grid',
  threads: 'block size',
  registers: 'registers',
  shared: 'shared memory',
};
const A100 = 'a100-sxm-80gb';
const EXAMPLES = {
  'Registers limit a GEMM': { gpu: A100, blocks: 512, threads: 128, registers: 122, shared: 12_544 },
  'Too few blocks': { gpu: A100, blocks: 8, threads: 128, registers: 32 },
  'One block too many': { blocks: 133, threads: 1024, registers: 64 },
  'Shared memory limits it': { blocks: 1056, threads: 256, registers: 32, shared: 102_400 },
  'Tiny blocks': { blocks: 8448, threads: 32, registers: 32 },
};
const BLOCK_STOPS = stepsFrom(1, 2 ** 16, (blocks) => 2 ** Math.max(0, Math.floor(Math.log2(blocks)) - 6));

function Answer({
  sms: { architecture, smCount },
  launch,
  blocks,
}: {
  sms: SmArray;
  launch: Launch;
  blocks: number;
}): VNode {
  const lastBlocks = blocks % launch.maxCooperativeBlocks;
  return (
    <>
      {launch.cannotLaunch ? (
        <Problem text={`This launch cannot run: ${launch.cannotLaunch}.`} />
      ) : (
        <Figures
          figures={[
            ['SM efficiency', percent(launch.smEfficiency!), `${counted(launch.idleSms!, 'SM')} idle`],
            [
              'Waves',
              waveCount(launch.waves!),
              lastBlocks
                ? `${counted(lastBlocks, 'block')} in a last wave of ${whole(launch.maxCooperativeBlocks)}`
                : 'all full',
            ],
            [
              'Occupancy',
              percent(launch.occupancy),
              `${counted(launch.residentWarps, 'warp')}, limited by ${limiterWords(launch)}`,
            ],
          ]}
        />
      )}
      {!launch.cannotLaunch && (
        <Section title="Blocks on the SMs">
          <Waves {...{ blocks, smCount }} residentBlocks={launch.residentBlocks} />
        </Section>
      )}
      <div class="halves">
        <Section title="One SM's warp slots">
          <WarpSlots {...{ launch, architecture }} />
        </Section>
        <Section title="Details">
          <Facts facts={launchFacts(launch)} />
        </Section>
      </div>
      <Section title="Occupancy, with one thing changed">
        <OccupancyCurves {...{ launch, architecture }} />
      </Section>
    </>
  );
}

export function LaunchExplorer(): VNode {
  const result = attempt(() => {
    const [sms, blocks] = [chosenSms(), valueFor(BLOCKS), valueFor(THREADS)];
    return {
      sms,
      blocks,
      launch: modelLaunch(sms, {
        // Each axis has a limit of its own.
        grid: parseGrid(textOf(BLOCKS)),
        block: parseSizes(textOf(THREADS)),
        registersPerThread: valueFor(REGISTERS),
        sharedBytes: valueFor(SHARED),
      }),
    };
  });
  const card = attempt(chosenSms);
  const mostShared = card instanceof InputError ? 0 : maxSharedBytesPerBlock(card.architecture);
  const slider = (setting: NumberSetting, stops: readonly number[]): VNode => <SettingSlider {...{ setting, stops }} />;
  const assumed = Object.keys(SETTING_WORDS).filter(
    (name) => textSetting('assumed', '').split(',').includes(name) && !textSetting(name, ''),
  );
  return (
    <Frame
      title="Launch"
      examples={EXAMPLES}
      result={result}
      settings={
        <>
          {slider(BLOCKS, BLOCK_STOPS)}
          {slider(THREADS, stepsFrom(WARP_THREADS, MAX_THREADS_PER_BLOCK, WARP_THREADS))}
          {slider(REGISTERS, stepsFrom(8, MAX_REGISTERS_PER_THREAD, 1))}
          {slider(SHARED, stepsFrom(0, mostShared, 1024))}
        </>
      }
    >
      {(answer) => (
        <>
          {assumed.length > 0 && (
            <Problem
              text={`The profile does not give this kernel's ${listed(assumed.map((name) => SETTING_WORDS[name]!))}; defaults stand in until you set them.`}
            />
          )}
          <Answer {...answer} />
        </>
      )}
    </Frame>
  );
}
