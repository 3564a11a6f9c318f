// Sorts files' reports, one at a time, into the ranks of a job and those that are left out.

import { getOrCreate, maxBy } from '../core/collections.ts';
import { counted } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import { castDoubtOn } from '../core/warnings.ts';
import type { Warning } from '../profile/profile.ts';
import type { Report } from '../result/report.ts';
import { withHostSteps } from './host-rank.ts';
import { JobBuilder } from './job.ts';

const FILES_NAMED = 5;

/** Each reason begins with its file's name. */
export function leftOutWarnings(reasons: readonly string[]): Warning[] {
  const more = reasons.length - FILES_NAMED;
  return [
    ...reasons.slice(0, FILES_NAMED).map((reason) => `Left out ${reason}.`),
    ...(more > 0 ? [`Left out ${counted(more, 'more file')}.`] : []),
  ].map((message) => ({ code: 'file-left-out', message }));
}

export const noneUsable = (reasons: readonly string[]): InputError =>
  new InputError(reasons.length > 1 ? `none of the ${reasons.length} files can be used; ${reasons[0]}` : reasons[0]!);

export const isCutShort = ({ warnings }: { readonly warnings: readonly Warning[] }): boolean =>
  castDoubtOn(warnings, 'ending');

function objectionTo(report: Report): string | null {
  if (report.job) return 'it is already a merged report';
  if (!report.hasTimeline) return 'it is not a trace, so it cannot be a rank';
  if (isCutShort(report))
    return 'it is cut short, and its lost events would look like lateness; it can be analysed alone';
  return report.steps.meanUs && report.steps.mean && report.steps.each.length > 0 ? null : 'it has no GPU events';
}

const RANK_IN_NAME = /rank[-_]?(\d{1,6})(?!\d)|^(\d{1,6})\./i;

/** As in rank-3.json or 3.json. */
export function rankInName(name: string): number | null {
  const found = RANK_IN_NAME.exec(name);
  return found && Number(found.slice(1).join(''));
}

export class JobMerger {
  /** By world size and by what gives the ranks. The one with the most ranks is the job, so a stray file displaces nothing. */
  private readonly jobs = new Map<string, { builder: JobBuilder; paths: Map<number, string> }>();
  private readonly leftOut: string[] = [];
  private files = 0;

  leaveOut(reason: string): void {
    this.files++;
    this.leftOut.push(reason);
  }

  add(given: Report, path: string): void {
    const report = withHostSteps(given);
    const name = path.split(/[\\/]/).at(-1)!;
    const rank = report.rank ?? rankInName(name) ?? this.files;
    const key = `${report.worldSize} ${report.rank !== null ? 'recorded' : RANK_IN_NAME.test(name) ? 'named' : 'counted'}`;
    const objection =
      objectionTo(report) ?? (this.jobs.get(key)?.builder.has(rank) && `an earlier file is also rank ${rank}`);
    if (objection) {
      this.leaveOut(`${path}: ${objection}`);
      return;
    }
    this.files++;
    const job = getOrCreate(this.jobs, key, () => ({ builder: new JobBuilder(report), paths: new Map() }));
    job.builder.add(report, rank, report.rank === null && !RANK_IN_NAME.test(name) ? name : null);
    job.paths.set(rank, path);
  }

  private get job(): { builder: JobBuilder; paths: ReadonlyMap<number, string> } {
    const job = maxBy(this.jobs.values(), ({ paths }) => paths.size);
    if (!job) throw noneUsable(this.leftOut);
    return job;
  }

  get pathsByRank(): ReadonlyMap<number, string> {
    return this.job.paths;
  }

  finish(): Report {
    const { job } = this;
    const strays = [...this.jobs.values()].flatMap((other) => (other === job ? [] : [...other.paths.values()]));
    const reasons = [
      ...this.leftOut,
      ...strays.map(
        (path) =>
          `${path}: its world size or the source of its rank differs from the others', so it is from another job`,
      ),
    ];
    const report = job.builder.finish();
    return { ...report, warnings: [...leftOutWarnings(reasons), ...report.warnings] };
  }
}
