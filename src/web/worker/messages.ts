import type { Analysis } from '../../diagnose/analysis.ts';
import type { DiagnoseOptions } from '../../diagnose/diagnose.ts';

export interface Request {
  readonly files: readonly File[];
  readonly options: DiagnoseOptions;
}

export interface Progress {
  readonly task: string;
  /** Null while it cannot be told. */
  readonly share: number | null;
}

export type Reply =
  | { readonly progress: Progress }
  | { readonly error: string }
  /** Each with the places in the request of the files that it is made from. */
  | { readonly results: readonly { readonly analysis: Analysis; readonly fileIndexes: readonly number[] }[] };
