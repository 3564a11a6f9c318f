import type { VNode } from 'preact';
import { useRef } from 'preact/hooks';
import { chosenFiles } from '../state/dropped.ts';
import { problem } from '../state/work.ts';
import type { PageFile } from '../worker/messages.ts';
import { Term } from './tip.tsx';

interface FileButtonProps {
  readonly label: string;
  readonly takesFolder?: boolean;
  readonly onFiles: (files: PageFile[]) => void;
}

export function FileButton({ label, takesFolder, onFiles }: FileButtonProps): VNode {
  const input = useRef<HTMLInputElement>(null);
  const onChange = (): void => {
    const files = chosenFiles(input.current!.files!);
    input.current!.value = '';
    if (files.length > 0) onFiles(files);
    else problem.value = 'The folder holds no files.';
  };
  return (
    <>
      <button type="button" onClick={() => input.current!.click()}>
        {label}
      </button>
      <input
        ref={input}
        type="file"
        multiple
        hidden
        {...(takesFolder && { webkitdirectory: true })}
        onChange={onChange}
      />
    </>
  );
}

interface ChoiceProps {
  readonly label: string;
  readonly value: string;
  /** Each a value, or a value and its text. */
  readonly options: readonly (string | readonly [string, string])[];
  readonly onChange: (value: string) => void;
}

export function Select({ label, value, options, onChange }: ChoiceProps): VNode {
  return (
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
  );
}

/** `isTerm` takes the label's meaning from the glossary. */
export const Choice = ({ isTerm, ...props }: ChoiceProps & { isTerm?: boolean }): VNode => (
  <div class="choice">
    {isTerm ? <Term name={props.label} /> : <span>{props.label}</span>}
    <Select {...props} />
  </div>
);

/** From `first` to `last`, in steps that may depend on the value. */
export function stepsFrom(first: number, last: number, step: number | ((value: number) => number)): number[] {
  const values: number[] = [];
  for (let value = first; value <= last; value += typeof step === 'number' ? step : step(value)) values.push(value);
  return values;
}
