// What the search needs to know of a change. It knows none by name: each is one descriptor here and one Python file.
import type { Finding } from '../../result/report.ts';
import { shownStepSaving } from '../../result/savings.ts';
import type { Measured } from '../protocol.ts';

/** The unchanged script, as its recording showed it. */
export type Subject = Pick<Measured, 'facts' | 'card' | 'trains' | 'source' | 'ranks' | 'ranksHere'>;

export interface Evidence extends Subject {
  /** Of the last recording that showed its ops. */
  readonly findings: readonly Finding[];
  readonly stepUs: number;
  /** The time for which the GPU works in a step. */
  readonly busyUs: number | null;
}

/** A reason to try a change. */
export interface Lead {
  readonly stepSavingUs: number | null;
  readonly gpuSavingUs: number | null;
  /** Among changes that exclude each other, the highest goes first. */
  readonly preference?: number;
}

/** What a change may need done before its trial. */
export interface Workshop {
  /** Writes kernels for the step's products to a folder beside speedups.py, or says why it wrote none. */
  emitKernels(folder: string): Promise<string | null>;
}

export interface Change {
  readonly kind: string;
  title(subject: Subject): string;
  /** A file or folder of python/changes, and the expression that makes its `Change`. */
  readonly python?: { readonly module: string; make(subject: Subject): string };
  /** Further arguments of `install`, which say where the changes go. */
  placement?(subject: Subject): string;
  byHand(subject: Subject): readonly string[];
  /** When it applies. */
  lead(evidence: Evidence): Lead | null;
  /** Why it cannot be made to this script, even on request. */
  obstacle?(subject: Subject): string | null;
  prepare?(workshop: Workshop): Promise<string | null>;
  /** Kinds that are never made with it. One of the two sides says so. */
  readonly excludes?: readonly string[];
  /** Fixes that have nothing left to win once it is made, or would undo it, so that they are not advised as edits. */
  settles?(subject: Subject): readonly string[];
  /** Kinds that would find nothing to change beside it, and so are tried only once it is ruled out. */
  leavesIdle?(subject: Subject): readonly string[];
  /** It is made only with one of these. */
  needs?(subject: Subject): readonly string[] | null;
  /** It is tried only once one of these has not fitted. */
  readonly standsInFor?: readonly string[];
  /** Where one of these does not fit, this may be why, and so goes first. */
  readonly hinders?: readonly string[];
  /** What it saves goes by itself in a long run, so the headline is measured from a run that has it. */
  fades?(subject: Subject): boolean;
  readonly lowersPrecision?: true;
  readonly compiles?: true;
  /** A trace then shows kernels without their ops. */
  readonly hidesOps?: true;
  /** It leaves the models' calls alone, so it needs no model, and no run without dropout. */
  readonly isOutsideModels?: true;
}

/** A JSON string is a Python string too, so a name from the script stays text. */
export const pythonText = (text: string): string => JSON.stringify(text);

export const UNPRICED: Lead = { stepSavingUs: null, gpuSavingUs: null };

export function leadOf(finding: Finding | undefined): Lead | null {
  if (!finding) return null;
  return {
    stepSavingUs: shownStepSaving(finding)?.expected ?? null,
    gpuSavingUs: finding.gpuSavingUs?.expected ?? null,
  };
}

/** From the finding with this action. The GPU's saving counts too: it shows once other changes have freed the host. */
export function actionLead({ findings, stepUs, busyUs }: Evidence, kind: string, leastShare = 0): Lead | null {
  const lead = leadOf(findings.find(({ action }) => action?.kind === kind));
  if (!lead) return null;
  const share = Math.max((lead.stepSavingUs ?? stepUs) / stepUs, (lead.gpuSavingUs ?? 0) / (busyUs || stepUs));
  return share >= leastShare ? lead : null;
}

export const needsGpu = ({ card }: Subject): string | null => (card ? null : 'it needs a GPU');
