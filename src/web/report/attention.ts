// Keeps the user's place while the panel opens and closes.
import { clearSelection, selectKernel } from '../state/selection.ts';

/** The panel narrows the page, which would move what was just clicked. */
export function selectByPointer(kernel: number, { currentTarget }: Event): void {
  const topOf = (): number => (currentTarget as Element).getBoundingClientRect().top;
  const top = topOf();
  selectKernel(kernel);
  requestAnimationFrame(() => scrollBy(0, topOf() - top));
}

export const focusPanel = (): void => document.querySelector<HTMLElement>('.panel')?.focus();

export function closePanel(): void {
  if (document.activeElement?.closest('.panel'))
    document.querySelector<HTMLElement>('.kernels table')?.focus({ preventScroll: true });
  clearSelection();
}
