// The one state of the page: the open runs, each with its files and settings. The reports follow from it.
// An edit makes a wanted state, which the fields show and further edits build on. It becomes the applied state when
// its reports are there, and is dropped if the work fails or is cancelled.
import { batch, computed, signal } from '@preact/signals';
import type { DiffOptions } from '../../diff/diff.ts';
import { DATA_ELEMENT_ID, decodePageData } from '../../report/page-data.ts';
import type { Optimization } from '../../result/optimization.ts';
import type { Analysis } from '../../session/analysis.ts';
import { type DatedFile, inOrder, type OrderedBy } from '../../session/pair.ts';
import type { PageFile, RunInputs, RunResult } from '../worker/messages.ts';
import { embedded } from './embedded.ts';
import { route, show } from './route.ts';
import { carrySelection, clearSelection } from './selection.ts';
import { problem, stopWork, work } from './work.ts';

export interface OpenRun {
  /** Stays the same through edits. */
  readonly id: number;
  /** Null for a result that was written into the page. */
  readonly inputs: RunInputs | null;
  readonly isSaved: boolean;
  readonly dated: readonly DatedFile[];
  /** Set on the runs of an `optimize`. */
  readonly optimization?: Optimization;
  /** Null until it has been made from these inputs. */
  readonly analysis: Analysis | null;
  /** For a rank that was opened from a job: that job, to go back to. */
  readonly job?: OpenRun;
}

export type Side = Analysis & Omit<OpenRun, 'analysis'>;

const applied = signal<readonly OpenRun[]>([]);
const pending = signal<readonly OpenRun[] | null>(null);
const wanted = computed(() => pending.value ?? applied.value);
const shownId = signal(0);
let runsMade = 0;

/** One run, or a before and an after. */
export const sides = computed(() => applied.value.map(({ analysis, ...run }): Side => ({ ...run, ...analysis! })));
export const current = computed((): Side | undefined => sides.value.find(({ id }) => id === shownId.value));
/** Its runs are in the order in which they were made, however the comparison is turned. */
export const optimized = computed(() => {
  const runs = sides.value.filter(({ optimization }) => optimization).sort((a, b) => a.id - b.id);
  const result = runs[0]?.optimization;
  return result && runs.length === (result.file ? 2 : 1) ? { result, runs } : null;
});
/** What the fields show. Null where there is nothing to edit, as while other files are being opened. */
export const currentInputs = computed(() => wanted.value.find(({ id }) => id === shownId.value)?.inputs ?? null);
/** Null where the user chose the order. */
export const orderedBy = signal<OrderedBy | null>(null);
export const diffOptions = signal<DiffOptions>({});

const inputsOf = (files: readonly PageFile[]): RunInputs => ({ files, leftOut: [], shapesFrom: [], options: {} });
const finished = (run: OpenRun, { analysis, isSaved, dated, optimization, ...group }: RunResult): OpenRun => ({
  id: run.id,
  inputs: { ...run.inputs!, ...group },
  isSaved,
  dated,
  optimization: optimization ?? run.optimization,
  analysis,
  job: run.job,
});
const newRun = (inputs: RunInputs | null, analysis: Analysis | null = null): OpenRun => ({
  id: ++runsMade,
  inputs,
  isSaved: inputs === null,
  dated: analysis ? [{ path: analysis.label }] : [],
  analysis,
});

function apply(runs: readonly OpenRun[]): void {
  const before = current.value;
  batch(() => {
    applied.value = runs;
    pending.value = null;
    if (!runs.some(({ id }) => id === shownId.value)) shownId.value = runs[0]!.id;
    if (before && before.id === shownId.value) carrySelection(before.report, current.value!.report);
    else clearSelection();
  });
}

/** `makeRuns` gives null where the work failed or was stopped. */
async function attemptChange(
  runs: readonly OpenRun[],
  makeRuns: () => Promise<readonly OpenRun[] | null>,
): Promise<void> {
  const sideCount = applied.value.length;
  pending.value = runs;
  const made = await makeRuns();
  if (pending.value !== runs) return;
  pending.value = null;
  if (!made) return;
  const isNew = made.every(({ id }) => id !== shownId.value);
  if (isNew) diffOptions.value = {};
  apply(made);
  if (isNew || made.length !== sideCount)
    show(isNew && optimized.value ? 'result' : made.length > 1 ? 'compare' : 'report');
}

function want(runs: readonly OpenRun[], arrange = (made: readonly OpenRun[]) => made): Promise<void> {
  const stale = runs.filter(({ analysis }) => analysis === null);
  if (stale.length === 0) stopWork();
  return attemptChange(runs, async () => {
    const results = stale.length > 0 ? await work({ runs: stale.map(({ inputs }) => inputs!) }) : [];
    return results && arrange(runs.map((run) => (run.analysis ? run : finished(run, results[stale.indexOf(run)]!))));
  });
}

function ordered(runs: readonly OpenRun[]): readonly OpenRun[] {
  if (runs.length < 2) return runs;
  const order = inOrder([runs[0]!, runs[1]!], ({ dated }) => dated);
  orderedBy.value = order.orderedBy;
  return order.pair;
}

const openedRuns = (results: readonly RunResult[]): readonly OpenRun[] =>
  ordered(results.map((result) => finished(newRun(inputsOf(result.files)), result)));

export async function openFiles(opened: readonly PageFile[]): Promise<void> {
  if (opened.length === 0) return;
  await attemptChange([], async () => {
    const results = await work({ opened });
    return results && openedRuns(results);
  });
}

const EVIDENCE_FORMATS: readonly string[] = ['compiler-log', 'nsight-compute'];

/** A compiler log or counters that are dropped on a report join it. Other files take its place. */
export async function dropFiles(opened: readonly PageFile[]): Promise<void> {
  const [shown, inputs, others] = [current.value, currentInputs.value, applied.value];
  if (!shown || route.value.view !== 'report') return openFiles(opened);
  await attemptChange([], async () => {
    const results = await work({ opened });
    if (!results) return null;
    const { format } = results[0]!.analysis.report;
    const isEvidence = results.length === 1 && EVIDENCE_FORMATS.includes(format) && format !== shown.report.format;
    if (!isEvidence) return openedRuns(results);
    if (!inputs || shown.isSaved || shown.report.job) {
      problem.value = 'A log or counters join only one trace that was opened here. To see them alone, use Open.';
      return null;
    }
    const joined = await work({ runs: [{ ...inputs, files: [...inputs.files, ...opened] }] });
    return joined && others.map((run) => (run.id === shown.id ? finished({ ...run, inputs }, joined[0]!) : run));
  });
}

/** The card and the name of the steps are the same for both sides, as in `warpsight diff`. */
type SharedOptions = Pick<RunInputs['options'], 'gpu' | 'stepName'>;

export async function compareWith(files: readonly PageFile[]): Promise<void> {
  const own = wanted.value.find(({ id }) => id === shownId.value);
  if (!own || files.length === 0) return;
  const { gpu, stepName } = own.inputs?.options ?? {};
  await want([own, newRun({ ...inputsOf(files), options: { gpu, stepName } })], ordered);
}

const edited = (run: OpenRun, changes: Partial<RunInputs>): OpenRun => ({
  ...run,
  inputs: { ...run.inputs!, ...changes },
  analysis: null,
});

/** Both keep the shapes, so that their ops can be matched. */
export const compareWithShapesSource = (): Promise<void> => compareWith(currentInputs.value!.shapesFrom);

export const canPredictFrom = ({ isSaved, tracks, report }: Side): boolean =>
  !isSaved && (tracks !== null || report.job !== null) && report.device.gpu !== null;

export const editCurrent = (changes: Partial<RunInputs>): Promise<void> =>
  want(wanted.value.map((run) => (run.id === shownId.value ? edited(run, changes) : run)));

export const setOptions = (options: RunInputs['options']): Promise<void> =>
  editCurrent({ options: { ...currentInputs.value!.options, ...options } });

/** Shows one rank of the job alone, or with null the whole job again. */
export async function openRank(rank: number | null): Promise<void> {
  const own = wanted.value.find(({ id }) => id === shownId.value);
  if (!own) return;
  const job = own.job ?? own;
  const written = job.analysis?.ranks?.find(([each]) => each === rank)?.[1];
  if (rank !== null && !job.inputs && !written) {
    problem.value = `This page does not hold rank ${rank}. Open the job's files here, or run analyze with --rank ${rank}.`;
    return;
  }
  const alone = (): OpenRun =>
    written ? { ...job, analysis: written } : edited(job, { options: { ...job.inputs!.options, rank: rank! } });
  await want(wanted.value.map((run) => (run === own ? (rank === null ? job : { ...alone(), job }) : run)));
  scrollTo(0, 0);
}

export const setSharedOptions = (options: SharedOptions): Promise<void> =>
  want(
    wanted.value.map((run) => (run.isSaved ? run : edited(run, { options: { ...run.inputs!.options, ...options } }))),
  );

export const closeSide = (closed: number): Promise<void> => want(wanted.value.filter(({ id }) => id !== closed));

export function swapSides(): void {
  if (pending.value?.length === 0) return;
  orderedBy.value = null;
  want(wanted.value.toReversed());
}

export function showSide(id: number): void {
  if (id === shownId.value) return;
  batch(() => {
    shownId.value = id;
    clearSelection();
  });
}

// A page cannot open the user's files again by itself.
addEventListener('beforeunload', (event) => {
  if (wanted.value.some(({ inputs }) => inputs)) event.preventDefault();
});

export async function openOwnResult(): Promise<void> {
  const bytes = await embedded(DATA_ELEMENT_ID).catch(() => {
    problem.value = "This page's result is damaged; write it again.";
  });
  if (!bytes) return;
  const data = decodePageData(bytes);
  diffOptions.value = data.diffOptions ?? {};
  apply(data.analyses.map((analysis) => ({ ...newRun(null, analysis), optimization: data.optimization })));
  if (location.hash !== '') return;
  if (optimized.value) show('result', 'replace');
  else if (data.analyses.length > 1) show('compare', 'replace');
}
