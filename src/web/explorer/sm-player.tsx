// Plays and steps a simulation.
import type { VNode } from 'preact';
import { useLayoutEffect, useState } from 'preact/hooks';
import { whole } from '../../core/format.ts';
import { clamp } from '../../core/numbers.ts';
import { PARTITIONS_PER_SM, WARP_THREADS } from '../../hardware/architectures.ts';
import type { Playback } from '../../model/sm/playback.ts';
import { Section, widthOf } from '../parts/blocks.tsx';
import { Choice, stepsFrom } from '../parts/controls.tsx';
import { Term } from '../parts/tip.tsx';
import { change, numberSetting, route } from '../state/route.ts';
import { SmStrip } from './sm-strip.tsx';
import { classOf, STATE_CLASSES } from './warp-states.ts';

const PARTITIONS = stepsFrom(0, PARTITIONS_PER_SM - 1, 1);
const SPEEDS = [2, 10, 60, 400];
const WINDOWS = [100, 500, 2000, 8000];

function Scheduler({ playback, partition, cycle }: { playback: Playback; partition: number; cycle: number }): VNode {
  const issue = playback.issueAt(partition, cycle);
  return (
    <div class="scheduler">
      <h3>Scheduler {partition}</h3>
      <p>
        {issue ? (
          <b>
            warp {issue.slot}: {issue.name}
          </b>
        ) : (
          'no warp is ready'
        )}
      </p>
      <p class="lanes">
        <span class="track">
          <i class="good" style={{ width: widthOf((issue?.lanes ?? 0) / WARP_THREADS) }} />
        </span>
        <small>{issue?.lanes ?? 0} of 32 lanes</small>
      </p>
      <ul>
        {stepsFrom(partition, playback.slotCount - 1, PARTITIONS_PER_SM).map((slot) => {
          const state = playback.stateAt(slot, cycle);
          const isFirstOfState = stepsFrom(0, slot - 1, 1).every((other) => playback.stateAt(other, cycle) !== state);
          const { tone, sign } = state ? classOf(state) : { tone: 'other', sign: '·' };
          return (
            <li key={slot} class={`${tone}${state === 'selected' ? ' issuing' : ''}`}>
              <small>{slot}</small>
              <span class="mark">{sign}</span>
              <Term name={state ?? 'empty'} isTabStop={isFirstOfState} />
            </li>
          );
        })}
      </ul>
    </div>
  );
}

export function SmPlayer({ playback }: { playback: Playback }): VNode {
  const last = playback.cycles - 1;
  const cycle = clamp(Math.floor(numberSetting('cycle', 0)) || 0, 0, last);
  const cyclesShown = WINDOWS.find((each) => each === numberSetting('window', 0)) ?? WINDOWS.at(-1)!;
  const [isPlaying, setPlaying] = useState(false);
  const [cyclesPerSecond, setSpeed] = useState(10);
  const seek = (to: number): void => {
    setPlaying(false);
    change({ cycle: clamp(to, 0, last) });
  };
  // Any other setting gives another simulation, or a refusal that leaves these buttons out of reach.
  const simulated = String([...route.value.params].filter(([name]) => name !== 'cycle' && name !== 'window'));
  useLayoutEffect(() => setPlaying(false), [simulated]);
  useLayoutEffect(() => {
    if (!isPlaying) return;
    const [startMs, from] = [performance.now(), cycle < last ? cycle : 0];
    const timer = setInterval(
      () => {
        const reached = from + Math.round(((performance.now() - startMs) * cyclesPerSecond) / 1000);
        if (reached >= last) seek(last);
        else change({ cycle: reached });
      },
      Math.max(33, 1000 / cyclesPerSecond),
    );
    const stop = (): void => {
      clearInterval(timer);
      setPlaying(false);
    };
    addEventListener('hashchange', stop);
    return () => {
      clearInterval(timer);
      removeEventListener('hashchange', stop);
    };
  }, [isPlaying, cyclesPerSecond, playback]);
  function toNextIssue(): void {
    let next = cycle + 1;
    while (next < last && !PARTITIONS.some((partition) => playback.issueAt(partition, next))) next++;
    seek(next);
  }
  const options = (values: readonly number[], unit: string): [string, string][] =>
    values.map((value) => [String(value), `${whole(value)} ${unit}`]);
  return (
    <>
      <div class="tools player">
        <button type="button" class="primary" onClick={() => setPlaying(!isPlaying)}>
          {isPlaying ? 'Pause' : 'Play'}
        </button>
        <button type="button" onClick={() => seek(cycle - 1)}>
          Back
        </button>
        <button type="button" onClick={() => seek(cycle + 1)}>
          Step
        </button>
        <button type="button" onClick={toNextIssue}>
          Next issue
        </button>
        <input
          type="range"
          aria-label="Cycle"
          min={0}
          max={last}
          value={cycle}
          onInput={({ currentTarget }) => seek(currentTarget.valueAsNumber)}
        />
        <span class="cycle">cycle {whole(cycle)}</span>
        <Choice
          label="Speed"
          value={String(cyclesPerSecond)}
          options={options(SPEEDS, 'cycles/s')}
          onChange={(value) => setSpeed(Number(value))}
        />
      </div>
      <div class="schedulers">
        {PARTITIONS.map((partition) => (
          <Scheduler key={partition} {...{ playback, partition, cycle }} />
        ))}
      </div>
      <Section
        title="Cycle by cycle"
        aside={
          <Choice
            label="Show"
            value={String(cyclesShown)}
            options={options(WINDOWS, 'cycles')}
            onChange={(window) => change({ window })}
          />
        }
      >
        <p class="legend">
          {Object.values(STATE_CLASSES).map(({ tone, sign, label }) => (
            <span key={tone}>
              <span class={`mark ${tone}`}>{sign}</span> {label}
            </span>
          ))}
        </p>
        <SmStrip {...{ playback, cycle, cyclesShown }} onSeek={seek} />
      </Section>
    </>
  );
}
