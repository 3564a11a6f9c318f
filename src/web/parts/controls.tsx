import type { VNode } from 'preact';
import { useRef } from 'preact/hooks';
import { clamp } from '../../core/numbers.ts';
import { Term } from './tip.tsx';

export function FileButton({ label, onFiles }: { label: string; onFiles: (files: File[]) => void }): VNode {
  const input = useRef<HTMLInputElement>(null);
  const onChange = (): void => {
    onFiles([...input.current!.files!]);
    input.current!.value = '';
  };
  return (
    <>
      <button type="button" onClick={() => input.current!.click()}>
        {label}
      </button>
      <input ref={input} type="file" multiple hidden onChange={onChange} />
    </>
  );
}

interface SliderProps {
  readonly label: string;
  readonly value: number;
  /** Where the slider stops, ascending. The field beside it takes any number. */
  readonly stops: readonly number[];
  readonly onChange: (value: number) => void;
}

export function Slider({ label, value, stops, onChange }: SliderProps): VNode {
  const place = clamp(
    stops.findLastIndex((stop) => stop <= value),
    0,
    stops.length - 1,
  );
  return (
    <div class="slider">
      <Term name={label} />
      <input
        type="number"
        aria-label={label}
        value={value}
        min={0}
        onBlur={({ currentTarget }) => {
          currentTarget.value = String(value);
        }}
        onInput={({ currentTarget: { valueAsNumber } }) => Number.isFinite(valueAsNumber) && onChange(valueAsNumber)}
      />
      <input
        type="range"
        aria-label={label}
        aria-valuetext={String(value)}
        min={0}
        max={stops.length - 1}
        value={place}
        onInput={({ currentTarget }) => onChange(stops[currentTarget.valueAsNumber]!)}
      />
    </div>
  );
}

interface ChoiceProps {
  readonly label: string;
  readonly value: string;
  /** Each a value, or a value and its text. */
  readonly options: readonly (string | readonly [string, string])[];
  readonly onChange: (value: string) => void;
}

export function Choice({ label, value, options, onChange }: ChoiceProps): VNode {
  return (
    <label class="choice">
      <span>{label}</span>
      <select aria-label={label} value={value} onChange={({ currentTarget }) => onChange(currentTarget.value)}>
        {options.map((option) => {
          const [id, text] = typeof option === 'string' ? [option, option] : option;
          return (
            <option key={id} value={id}>
              {text}
            </option>
          );
        })}
      </select>
    </label>
  );
}

/** From `first` to `last`, in steps that may depend on the value. */
export function stepsFrom(first: number, last: number, step: number | ((value: number) => number)): number[] {
  const values: number[] = [];
  for (let value = first; value <= last; value += typeof step === 'number' ? step : step(value)) values.push(value);
  return values;
}
