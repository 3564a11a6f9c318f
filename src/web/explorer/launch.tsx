import type { VNode } from 'preact';
import { counted, listed, percent, whole } from '../../core/format.ts';
import { InputError } from '../../core/input-error.ts';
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
import { attempt, Facts, Figures, Problem, Section } from '../parts/blocks.tsx';
import { stepsFrom } from '../parts/controls.tsx';
import { OccupancyCurves, WarpSlots } from '../parts/occupancy.tsx';
import { Waves } from '../parts/waves.tsx';
import { numberSetting, textSetting } from '../state/route.ts';
import { chosenSms } from './cards.tsx';
import { Frame, SettingSlider } from './frame.tsx';

const DEFAULTS = { blocks: 600, threads: 256, registers: 64, shared: 0 };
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
              launch.waves!.toFixed(2),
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
  const read = (name: keyof typeof DEFAULTS): number => numberSetting(name, DEFAULTS[name]);
  const result = attempt(() => {
    const sms = chosenSms();
    return {
      sms,
      launch: modelLaunch(sms, {
        grid: read('blocks'),
        block: read('threads'),
        registersPerThread: read('registers'),
        sharedBytes: read('shared'),
      }),
    };
  });
  const card = attempt(chosenSms);
  const mostShared = card instanceof InputError ? 0 : maxSharedBytesPerBlock(card.architecture);
  const slider = (name: keyof typeof DEFAULTS, label: string, stops: readonly number[]): VNode => (
    <SettingSlider {...{ name, label, stops }} value={read(name)} />
  );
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
          {slider('blocks', 'Blocks', BLOCK_STOPS)}
          {slider('threads', 'Block size', stepsFrom(WARP_THREADS, MAX_THREADS_PER_BLOCK, WARP_THREADS))}
          {slider('registers', 'Registers', stepsFrom(8, MAX_REGISTERS_PER_THREAD, 1))}
          {slider('shared', 'Shared bytes', stepsFrom(0, mostShared, 1024))}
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
          <Answer {...answer} blocks={read('blocks')} />
        </>
      )}
    </Frame>
  );
}
