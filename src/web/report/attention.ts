// Moves the user about the report, and keeps their place while the panel opens and closes.
import { signal } from '@preact/signals';
import { clamp } from '../../core/numbers.ts';
import { clearSelection, selectKernel } from '../state/selection.ts';

/** The panel narrows the page, which would move what was just clicked. */
export function selectByPointer(kernel: number, { currentTarget }: Event): void {
  const topOf = (): number => (currentTarget as Element).getBoundingClientRect().top;
  const top = topOf();
  selectKernel(kernel);
  requestAnimationFrame(() => scrollBy(0, topOf() - top));
}

/** Scrolls the page until a stretch, given from the window's top, lies below the bar and clear of the panel. */
export function keepInView(topPx: number, heightPx: number): void {
  const panel = document.querySelector('.panel')?.getBoundingClientRect();
  // On a narrow screen the panel lies across the bottom.
  const bottomPx = panel?.left === 0 ? panel.top : innerHeight;
  const barPx = document.querySelector('.section-links')!.getBoundingClientRect().bottom;
  scrollBy(0, topPx - clamp(topPx, barPx + heightPx, bottomPx - 2 * heightPx));
}

export const focusPanel = (): void => document.querySelector<HTMLElement>('.panel')?.focus();

export function closePanel(): void {
  if (document.activeElement?.closest('.panel'))
    document.querySelector<HTMLElement>('.kernels table')?.focus({ preventScroll: true });
  clearSelection();
}

/** Goes to the first of these that the report has, and takes the keyboard along. */
export function goToSection(...names: string[]): void {
  const section = names
    .map((name) => document.querySelector<HTMLElement>(`[data-section="${name}"]:not(:empty)`))
    .find(Boolean);
  section?.scrollIntoView();
  section?.focus({ preventScroll: true });
}

/** Counts the times that the timeline was asked for the selection's next launch. */
export const launchRequests = signal(0);

export function showInTimeline(): void {
  launchRequests.value++;
  goToSection('Timeline');
}
