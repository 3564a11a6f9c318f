// One line on stderr that says what a long command is doing. It shows only on a terminal.
import { clipped } from '../report/terminal.ts';

const CLEAR_LINE = '\r\u001b[K';
let shown = false;

export function showProgress(text: string): void {
  if (!process.stderr.isTTY) return;
  process.stderr.write(CLEAR_LINE + clipped(text, (process.stderr.columns || 80) - 1));
  shown = true;
}

export function clearProgress(): void {
  if (shown) process.stderr.write(CLEAR_LINE);
  shown = false;
}
