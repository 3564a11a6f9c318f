// The options of `warpsight analyze`. Each field shows its flag, since the report's advice names flags.
import type { ComponentChildren, VNode } from 'preact';
import { useRef, useState } from 'preact/hooks';
import { unique } from '../../core/collections.ts';
import { duration, printable } from '../../core/format.ts';
import { attempt, InputError } from '../../core/input-error.ts';
import { type Parser, parseTimeUs } from '../../core/values.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { contradiction, listGpus } from '../../hardware/lookup.ts';
import type { Report } from '../../result/report.ts';
import { byName } from '../../session/files.ts';
import { Section } from '../parts/blocks.tsx';
import { FileButton, Select } from '../parts/controls.tsx';
import { Field } from '../parts/field.tsx';
import { describedGpu } from '../state/gpu-file.ts';
import {
  canPredictFrom,
  currentInputs,
  editCurrent,
  type Side,
  setOptions,
  setSharedOptions,
} from '../state/session.ts';
import type { RunInputs } from '../worker/messages.ts';
import { goToSection } from './attention.ts';
import { FileList } from './report-files.tsx';

export const Setting = ({
  label,
  flag,
  children,
}: {
  label: string;
  flag: string;
  children: ComponentChildren;
}): VNode => (
  <div class="setting" data-flag={flag}>
    <small>
      {label} <code>{flag}</code>
    </small>
    {children}
  </div>
);

interface TextSettingProps<Value> {
  readonly label: string;
  readonly flag: string;
  readonly placeholder: string;
  readonly value: Value | undefined;
  readonly parse: Parser<Value>;
  readonly format: (value: Value) => string;
  readonly onChange: (value: Value | undefined) => void;
}

/** Each change reads the files again, so it is made only on Enter or on leaving the field. */
function TextSetting<Value>({ flag, value, parse, format, onChange, ...field }: TextSettingProps<Value>): VNode {
  // The user's text stands for as long as the value does that it was typed over, or gave.
  const [draft, setDraft] = useState<{ text: string; standsFor: Value | undefined } | null>(null);
  const text = draft && draft.standsFor === value ? draft.text : value === undefined ? '' : format(value);
  const typed = text.trim() === '' ? undefined : attempt(() => parse(text));
  function commit(): void {
    if (text !== draft?.text || typed instanceof InputError || typed === value) return;
    setDraft({ text, standsFor: typed });
    onChange(typed);
  }
  const takenAs = typed === undefined ? null : typed instanceof InputError ? typed : format(typed);
  return (
    <Setting label={field.label} flag={flag}>
      <Field
        {...field}
        text={text}
        takenAs={takenAs === text.trim() ? null : takenAs}
        onInput={({ currentTarget }) => setDraft({ text: currentTarget.value, standsFor: value })}
        onBlur={commit}
        onKeyDown={({ key }) => key === 'Enter' && commit()}
      />
    </Setting>
  );
}

/** Offers only cards that the profile could be from. Any other card is a question for a prediction. */
function CardSetting({ side, options }: { side: Side; options: RunInputs['options'] }): VNode {
  const { report, inputs } = side;
  // Once a card is chosen, the report describes that one.
  const recorded = useRef<Report['device'] | null>(null);
  if (!inputs?.options.gpu) recorded.current = report.device;
  const fits = (gpu: Gpu): boolean =>
    !recorded.current || !contradiction({ ...recorded.current, memoryBytes: null }, gpu);
  const cards = [
    ...(options.gpu ? [options.gpu] : []),
    ...listGpus().filter((gpu) => gpu.id !== options.gpu?.id && fits(gpu)),
  ];
  const isRecorded = inputs?.options.gpu !== undefined || report.device.gpu !== null;
  return (
    <Setting label="Card that it was recorded on" flag="--gpu">
      <div class="tools">
        <Select
          label="Card"
          value={options.gpu?.id ?? ''}
          options={[
            ['', isRecorded ? 'as recorded' : 'not known'],
            ...cards.toSorted((a, b) => byName(a.name, b.name)).map(({ id, name }) => [id, printable(name)] as const),
          ]}
          onChange={(chosen) => setSharedOptions({ gpu: cards.find(({ id }) => id === chosen) })}
        />
        <FileButton
          label="From a file…"
          onFiles={([file]) => file && describedGpu(file).then((gpu) => gpu && setSharedOptions({ gpu }))}
        />
        {canPredictFrom(side) && (
          <button type="button" onClick={() => goToSection('Predict')}>
            Try another card…
          </button>
        )}
      </div>
    </Setting>
  );
}

function ReportSettings({ side, inputs }: { side: Side; inputs: RunInputs }): VNode {
  const [{ report }, { options, shapesFrom }] = [side, inputs];
  const devices = unique([...report.kernels, ...report.transfers].map(({ device }) => device)).sort((a, b) => a - b);
  return (
    <div class="settings">
      <CardSetting {...{ side, options }} />
      {!report.job && devices.length > 1 && (
        <Setting label="Device" flag="--device">
          <Select
            label="Device"
            value={String(options.device ?? report.device.index)}
            options={devices.map(String)}
            onChange={(index) => setOptions({ device: Number(index) })}
          />
        </Setting>
      )}
      {report.hasTimeline && (
        <>
          <TextSetting
            label="Step without the profiler"
            flag="--step-time"
            placeholder="such as 190 ms"
            value={options.stepTimeUs}
            parse={parseTimeUs}
            format={duration}
            onChange={(stepTimeUs) => setOptions({ stepTimeUs })}
          />
          <TextSetting
            label="Steps' name"
            flag="--step-name"
            placeholder="how it begins"
            value={options.stepName}
            parse={(text) => text.trim()}
            format={String}
            onChange={(stepName) => setSharedOptions({ stepName })}
          />
          {(report.format === 'pytorch' || report.graphs) && (
            <Setting label="Ops of CUDA graphs" flag="--shapes-from">
              <div class="tools">
                <FileButton
                  label="From another trace…"
                  onFiles={(files) => editCurrent({ shapesFrom: [...shapesFrom, ...files] })}
                />
              </div>
            </Setting>
          )}
        </>
      )}
    </div>
  );
}

export function SettingsSection({ side }: { side: Side }): VNode | null {
  const inputs = currentInputs.value ?? side.inputs!;
  if (side.isSaved && inputs.files.length === 1) return null;
  return (
    <Section title="Settings">
      <fieldset class="heading" disabled={inputs !== currentInputs.value}>
        {!side.isSaved && <ReportSettings key={side.id} {...{ side, inputs }} />}
        <FileList inputs={inputs} />
      </fieldset>
    </Section>
  );
}
