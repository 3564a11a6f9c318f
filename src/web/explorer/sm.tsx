import type { VNode } from 'preact';
import { InputError } from '../../core/input-error.ts';
import { BUILT_INS, type BuiltInOptions, DEFAULT_OPTIONS } from '../../model/sm/kernels/index.ts';
import { playBack } from '../../model/sm/playback.ts';
import { simulationFacts } from '../../report/simulation-text.ts';
import { attempt, Facts, Problem, Section } from '../parts/blocks.tsx';
import { Choice, stepsFrom } from '../parts/controls.tsx';
import { change, numberSetting, textSetting } from '../state/route.ts';
import { chosenGpu } from './cards.tsx';
import { Frame, SettingSlider, useSettled } from './frame.tsx';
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

export function SmExplorer(): VNode {
  const name = textSetting('kernel', 'gemm-pipelined');
  const builtIn = BUILT_INS.get(name);
  const taken = (builtIn?.takes ?? []).map(
    (option) => [option, numberSetting(option, DEFAULT_OPTIONS[option])] as const,
  );
  const result = useSettled(String([name, textSetting('gpu', ''), taken]), () =>
    attempt(() => {
      if (!builtIn) throw new InputError(`no kernel is called "${name}"`);
      return playBack(chosenGpu(), builtIn.describe(chosenGpu(), { ...DEFAULT_OPTIONS, ...Object.fromEntries(taken) }));
    }),
  );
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
            options={[...BUILT_INS.keys()]}
            onChange={(kernel) => change({ kernel, cycle: null })}
          />
          {taken.map(([option, value]) => (
            <SettingSlider key={option} name={option} value={value} {...SLIDERS[option]} />
          ))}
        </>
      }
    >
      {({ simulation, playback }) =>
        simulation.cannotLaunch !== null ? (
          <Problem text={`It cannot run: ${simulation.cannotLaunch}.`} />
        ) : (
          <>
            {taken.some(([option, value]) => option === 'warpsPerSm' && value > playback.slotCount) && (
              <Problem text={`Only ${playback.slotCount} warps are resident at once, for lack of registers.`} />
            )}
            <SmPlayer playback={playback} />
            <Section title="The whole kernel, simulated">
              <Facts facts={simulationFacts(simulation)} />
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
