// A number that an explorer takes. The address holds its text as it was typed, and the value follows from that.
import type { VNode } from 'preact';
import { whole } from '../../core/format.ts';
import { attempt, InputError } from '../../core/input-error.ts';
import { type Parser, parseCount, parsedAs } from '../../core/values.ts';
import { Field } from '../parts/field.tsx';
import { Term } from '../parts/tip.tsx';
import { change, type Settings, textSetting } from '../state/route.ts';

export interface NumberSetting {
  /** In the address. */
  readonly name: string;
  readonly label: string;
  readonly initial: number;
  readonly parse?: Parser<number>;
  readonly mayBeZero?: boolean;
}

export const textOf = ({ name, initial }: NumberSetting): string => textSetting(name, String(initial));

/** Its refusals name the field and the text. */
export function valueFor(setting: NumberSetting): number {
  const { label, parse = parseCount, mayBeZero } = setting;
  const text = textOf(setting);
  if (text.trim() === '') throw new InputError(`${label} is empty`);
  const value = parsedAs(label, parse, text);
  if (value === 0 && !mayBeZero) throw new InputError(`${label} "${text}" must be 1 or more`);
  return value;
}

interface SliderProps {
  readonly setting: NumberSetting;
  /** Where the slider stops, ascending. The field beside it takes any number. */
  readonly stops: readonly number[];
  /** For pasted text that sets several fields at once. */
  readonly spread?: (pasted: string) => Settings | null;
}

export function SettingSlider({ setting, stops, spread }: SliderProps): VNode {
  const { name, label } = setting;
  const [text, value] = [textOf(setting), attempt(() => valueFor(setting))];
  const isRefused = value instanceof InputError;
  const place = isRefused ? 0 : stops.findLastIndex((stop) => stop <= value);
  return (
    <div class="slider">
      <Term name={label} />
      <Field
        {...{ label, text }}
        takenAs={isRefused ? value : [String(value), whole(value)].includes(text.trim()) ? null : whole(value)}
        onInput={({ currentTarget, inputType, data }) => {
          const several = inputType === 'insertFromPaste' ? spread?.(data ?? currentTarget.value) : null;
          change(several ?? { [name]: currentTarget.value });
        }}
      />
      <input
        type="range"
        aria-label={label}
        aria-valuetext={text}
        min={0}
        max={stops.length - 1}
        value={Math.max(0, place)}
        onInput={({ currentTarget }) => change({ [name]: stops[currentTarget.valueAsNumber]! })}
      />
    </div>
  );
}
