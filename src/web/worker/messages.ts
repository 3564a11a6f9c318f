import type { Optimization } from '../../result/optimization.ts';
import type { RunOptions } from '../../session/analysis.ts';
import type { Arranged, Group } from '../../session/arrange.ts';
import type { DatedFile } from '../../session/pair.ts';

export interface PageFile extends DatedFile {
  readonly blob: Blob;
}

/** All that one run's report follows from. */
export interface RunInputs extends Group<PageFile> {
  readonly shapesFrom: readonly PageFile[];
  readonly options: Omit<RunOptions, 'shapesFrom'>;
}

/** Files that were opened together, and may be one run or two; or runs whose files are known. */
export type Request = { readonly opened: readonly PageFile[] } | { readonly runs: readonly RunInputs[] };

export interface RunResult extends Arranged<PageFile> {
  /** The files that say when the run was: its traces, since a log or counters may be from any time. */
  readonly dated: readonly DatedFile[];
  /** On the runs of a folder that `optimize` left. */
  readonly optimization?: Optimization;
  /** A saved report is shown as it stands, and takes no settings. */
  readonly isSaved: boolean;
}

export interface Progress {
  readonly task: string;
  /** Null while it cannot be told. */
  readonly share: number | null;
}

export interface Outcome {
  readonly results: readonly RunResult[];
  /** Something to tell that belongs to no one report. */
  readonly notice: string | null;
}

export type Reply =
  | { readonly progress: Progress }
  | { readonly error: string }
  /** The worker asks for a blob's bytes, or null if it cannot be read. */
  | { readonly toRead: Blob; readonly answerOn: MessagePort }
  | Outcome;
