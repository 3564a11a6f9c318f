// Drawing surfaces that follow their element's width and the theme.
import type { RefObject } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { getOrCreate } from '../../core/collections.ts';
import { isDark } from '../state/theme.ts';

export function useWidth<Target extends Element>(): [RefObject<Target | null>, number] {
  const ref = useRef<Target>(null);
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const measure = (): void => setWidth(ref.current?.clientWidth ?? 0);
    const observer = new ResizeObserver(measure);
    observer.observe(ref.current!);
    measure();
    return () => observer.disconnect();
  }, []);
  return [ref, width];
}

export interface Surface {
  readonly context: CanvasRenderingContext2D;
  readonly width: number;
  /** A colour of the theme, by the name of its CSS variable. */
  color(name: string): string;
}

const colors = new Map<string, string>();

/** Draws after every render of the component. */
export function useCanvas(
  height: number,
  draw: (surface: Surface) => void,
): [RefObject<HTMLCanvasElement | null>, number] {
  const [ref, width] = useWidth<HTMLCanvasElement>();
  const theme = isDark.value;
  useLayoutEffect(() => {
    const canvas = ref.current!;
    if (width === 0) return;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const context = canvas.getContext('2d')!;
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = '11px system-ui, sans-serif';
    context.textBaseline = 'middle';
    const color = (name: string): string =>
      getOrCreate(colors, `${theme} ${name}`, () => {
        // A variable holds both themes' colours until a property uses it.
        canvas.style.color = `var(--${name})`;
        return getComputedStyle(canvas).color;
      });
    draw({ context, width, color });
  });
  return [ref, width];
}

/** Cuts the text to fit, or leaves it out. */
export function fitText(context: CanvasRenderingContext2D, text: string, x: number, y: number, room: number): void {
  const CHARACTER_PX = 6.4;
  const fitting = Math.floor(room / CHARACTER_PX);
  if (fitting >= Math.min(4, text.length))
    context.fillText(text.length > fitting ? `${text.slice(0, fitting - 1)}…` : text, x, y, room);
}
