import colors from 'picocolors';
import { clamp } from '../core/numbers.ts';
import { type Terminal, terminal } from '../report/terminal.ts';
import { clearProgress } from './progress.ts';

/** The exit code for a failed gate or a wrong GPU result. */
export const FAILED = 1;

function screen(): Terminal {
  const { isTTY, columns } = process.stdout;
  const colored = colors.isColorSupported && (Boolean(isTTY) || 'FORCE_COLOR' in process.env);
  return terminal(isTTY && columns ? clamp(columns, 60, 160) : 120, colored);
}

export function printLines(lines: readonly string[]): void {
  clearProgress();
  process.stdout.write(`${lines.join('\n').replace(/^\n/, '')}\n`);
}

const printJson = (value: unknown): void =>
  printLines([JSON.stringify(value, null, process.stdout.isTTY ? 2 : undefined)]);

/** Prints a command's one result, as JSON or as text. */
export function printResult<Result>(
  result: Result,
  asJson: boolean | undefined,
  toText: (result: Result, screen: Terminal) => readonly string[],
): void {
  if (asJson) printJson(result);
  else printLines(toText(result, screen()));
}
