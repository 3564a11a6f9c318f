import { useSignal } from '@preact/signals';
import type { VNode } from 'preact';
import { useRef } from 'preact/hooks';
import { counted, printable } from '../../core/format.ts';
import {
  combinedText,
  heldBackSentences,
  nothingToChange,
  qualifications,
  savingText,
} from '../../report/findings-text.ts';
import type { Finding, Report, Savings } from '../../result/report.ts';
import { savingBasisUs, shownStepSaving } from '../../result/savings.ts';
import { Section, widthOf } from '../parts/blocks.tsx';
import { clearSelection, selectFinding, selection } from '../state/selection.ts';
import { goToSection } from './attention.ts';

const OPEN_AT_FIRST = 3;
const CONFIRMATION_MS = 1500;

/** The whole track is a step; the bracket is the saving's range. */
function SavingBar({ savings, steps }: { savings: Savings; steps: Report['steps'] }): VNode {
  const range = shownStepSaving(savings) ?? savings.gpuSavingUs;
  const stepUs = savingBasisUs(savings, steps);
  return (
    <span class="track saving" aria-hidden="true">
      {range && <i class="good" style={{ width: widthOf(range.expected / stepUs) }} />}
      {range && range.high > 0 && (
        <u
          style={{ left: widthOf(range.low / stepUs), width: widthOf((range.high - Math.max(0, range.low)) / stepUs) }}
        />
      )}
    </span>
  );
}

export function Code({ lines }: { lines: readonly string[] }): VNode {
  const [outcome, block] = [useSignal<string | null>(null), useRef<HTMLPreElement>(null)];
  const text = lines.map(printable).join('\n');
  async function copy(): Promise<void> {
    try {
      await navigator.clipboard.writeText(text);
      outcome.value = 'Copied';
    } catch {
      getSelection()?.selectAllChildren(block.current!);
      outcome.value = 'Selected';
    }
    setTimeout(() => {
      outcome.value = null;
    }, CONFIRMATION_MS);
  }
  return (
    <div class="code">
      <pre ref={block}>{text}</pre>
      <button type="button" aria-live="polite" onClick={copy}>
        {outcome.value ?? 'Copy'}
      </button>
    </div>
  );
}

function FindingItem({ finding, index, report }: { finding: Finding; index: number; report: Report }): VNode {
  const { kernel, finding: chosen } = selection.value;
  function mark(): void {
    selectFinding(index, finding.kernels);
    goToSection('Timeline', 'Kernels');
  }
  const touchesKernel = kernel !== null && finding.kernels.includes(kernel);
  return (
    <details class={`finding${chosen === index || touchesKernel ? ' marked' : ''}`} open={index < OPEN_AT_FIRST}>
      <summary>
        <h3>
          {index + 1}. {printable(finding.title)}
          {touchesKernel && <small> touches kernel {kernel + 1}</small>}
        </h3>
        <span class={(shownStepSaving(finding)?.expected ?? 0) < 0 ? 'won loses' : 'won'}>
          {savingText(finding, report.steps)}
        </span>
        {finding.perSample ? <span class="saving" /> : <SavingBar savings={finding} steps={report.steps} />}
      </summary>
      <p>{printable([finding.evidence, ...qualifications(finding, report)].join(' '))}</p>
      {finding.sources.length > 0 && <p class="note">At {printable(finding.sources.join('; '))}</p>}
      {finding.code.length > 0 && <Code lines={finding.code} />}
      <footer>
        <p class="note">Catch: {printable(finding.catch)}</p>
        {finding.kernels.length > 0 && (
          <button type="button" aria-pressed={chosen === index} onClick={chosen === index ? clearSelection : mark}>
            Mark {counted(finding.kernels.length, 'kernel')}
          </button>
        )}
      </footer>
    </details>
  );
}

const barsNote = ({ hasTimeline, steps }: Report): VNode => (
  <small>
    A bar is {hasTimeline && !steps.startUp?.isAll ? 'a step' : "the kernels' time"}; the bracket is the saving's range.
  </small>
);

export function FirstChange({ report }: { report: Report }): VNode {
  const [first] = report.findings;
  return (
    <Section title="What to change" aside={first && barsNote(report)}>
      {first ? <FindingItem finding={first} index={0} report={report} /> : <p>{nothingToChange(report)}</p>}
      {first?.action && !report.serving && report.format === 'pytorch' && (
        <p class="note">
          To have it made and checked on your unedited script: <code>warpsight optimize -- python train.py</code>
        </p>
      )}
    </Section>
  );
}

export function MoreChanges({ report }: { report: Report }): VNode | null {
  const { findings, combined, steps } = report;
  if (findings.length < 2 && heldBackSentences(report).length === 0) return null;
  return (
    <Section title="More changes">
      {findings.slice(1).map((finding, place) => (
        <FindingItem key={finding.fix} finding={finding} index={place + 1} report={report} />
      ))}
      {combined && (
        <p class="combined">
          <span>{combinedText(report)}</span>
          <SavingBar savings={combined} steps={steps} />
        </p>
      )}
      {heldBackSentences(report).map((sentence) => (
        <p key={sentence} class="note">
          {printable(sentence)}
        </p>
      ))}
    </Section>
  );
}
