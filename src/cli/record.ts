import { join } from 'node:path';
import { counted, duration, shellWords } from '../core/format.ts';
import { summaryText } from '../report/summary-text.ts';
import { cpuReport, cpuText } from './cpu-recording.ts';
import { printNote, printResult } from './output.ts';
import { readProfiles } from './reading.ts';
import { scriptCommand, showStatus, withScript } from './script-options.ts';

const SOURCES = {
  optimizer: "an optimiser's",
  calls: 'calls of the outermost module',
  replays: 'replays of a CUDA graph',
};

export const recordCommand = scriptCommand('record')
  .description('run a PyTorch script as it is, time and profile a few steady steps, and analyse them; needs a GPU')
  .action(async (command, options) => {
    const { recordScript, isTraceName, tracesIn } = await import('../trial/record.ts');
    const isOutput = (name: string): boolean => isTraceName(name) || name === 'capture_traces';
    const { out, measured, captureFailure } = await withScript(command, options, isOutput, async (script, folders) => ({
      out: folders.out,
      ...(await recordScript(
        { ...script, onStatus: (status) => showStatus('Recording', status) },
        { traces: folders.staging, steps: options.steps, needsGpu: !options.allowCpu },
      )),
    }));
    const traces = await tracesIn(out);
    if (measured.card === null) {
      const { report } = await readProfiles(traces.sort().slice(0, 1), {});
      return printResult(cpuReport(report, measured), options.json, (_, screen) =>
        cpuText(measured, traces.length, screen),
      );
    }
    const { report, label } = await readProfiles(traces, {});
    const files = traces.length > 1 ? join(shellWords([out]), 'rank-*.json.gz') : shellWords(traces);
    printResult(report, options.json, (_, screen) =>
      summaryText(report, { label, files, script: shellWords(command) }, screen),
    );
    if (captureFailure)
      printNote(`The graphs' kernels have no shapes: the run that records their capture ${captureFailure}`);
    const host = measured.hostUs === null ? '' : ` The host's own time is ${duration(measured.hostUs)} a step.`;
    printNote(
      `Timed ${counted(measured.schedule.timed, 'step')} (${SOURCES[measured.source]}) without the profiler.${host} ` +
        `For the details: warpsight analyze ${files} --details`,
    );
  });
