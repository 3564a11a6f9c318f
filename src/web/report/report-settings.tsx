// What --gpu, --device and --step-time do on the command line, and the choice between a before and an after.
import type { VNode } from 'preact';
import { useEffect, useRef } from 'preact/hooks';
import { unique } from '../../core/collections.ts';
import { findGpu, listGpus } from '../../hardware/lookup.ts';
import { Choice, FileButton } from '../parts/controls.tsx';
import { analyzeAgain, compareWith, loadError, type Side, shownSide, showSides, sides } from '../state/session.ts';

export function ReportSettings({ side: { report, request, tracks } }: { side: Side }): VNode {
  const chosenGpu = request?.options.gpu;
  const stepField = useRef<HTMLInputElement>(null);
  // Reading the error renders this again, which takes a refused choice back.
  const error = loadError.value;
  useEffect(() => {
    if (stepField.current)
      stepField.current.value = report.steps.unprofiledUs ? String(report.steps.unprofiledUs / 1000) : '';
  }, [report, error]);
  const devices = unique([...report.kernels, ...report.transfers].map(({ device }) => device)).sort((a, b) => a - b);
  return (
    <div class="tools">
      {request && report.format !== 'compiler-log' && (chosenGpu || !report.device.gpu) && (
        <Choice
          label="Card"
          value={chosenGpu?.id ?? ''}
          options={[['', 'not known'], ...listGpus().map(({ id, name }) => [id, name] as const)]}
          onChange={(id) => analyzeAgain({ gpu: id ? findGpu(id) : undefined })}
        />
      )}
      {request && tracks && devices.length > 1 && (
        <Choice
          label="Device"
          value={String(report.device.index)}
          options={devices.map(String)}
          onChange={(index) => analyzeAgain({ device: Number(index) })}
        />
      )}
      {request && report.hasTimeline && (
        <label class="choice">
          <span>Step without the profiler, ms</span>
          <input
            type="number"
            min={0}
            step="any"
            ref={stepField}
            onChange={({ currentTarget }) =>
              analyzeAgain({ stepTimeUs: 1000 * currentTarget.valueAsNumber || undefined })
            }
          />
        </label>
      )}
      {request && !report.job && (
        <FileButton label="Add counters or a log…" onFiles={(files) => analyzeAgain({}, files)} />
      )}
      {sides.value.length > 1 ? (
        ['Before', 'After'].map((name, index) => (
          <button
            type="button"
            key={name}
            aria-pressed={index === shownSide.value}
            onClick={() => showSides(sides.value, index)}
          >
            {name}
          </button>
        ))
      ) : (
        <FileButton label="Compare with…" onFiles={compareWith} />
      )}
    </div>
  );
}
