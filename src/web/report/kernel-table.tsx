// Only the rows in view exist, so its cost does not grow with the kernels.
import type { VNode } from 'preact';
import { useEffect, useMemo, useRef, useState } from 'preact/hooks';
import { printable, whole } from '../../core/format.ts';
import { clamp, sumBy } from '../../core/numbers.ts';
import { kernelColumns, occupancyLegend } from '../../report/kernels-text.ts';
import type { Column } from '../../report/terminal.ts';
import type { Kernel, Report } from '../../result/report.ts';
import { Section } from '../parts/blocks.tsx';
import { Mark } from '../parts/legend.tsx';
import { useWidth } from '../parts/surface.ts';
import { explaining } from '../parts/tip.tsx';
import { toneOf } from '../parts/tones.ts';
import { selection, selectKernel } from '../state/selection.ts';
import { focusPanel, keepInView, selectByPointer } from './attention.ts';

const ROW_PX = 25;
const ROWS_IN_VIEW = 14;
const SPARE_ROWS = 6;
const LONGEST_CELL = 300;
const WIDE_PX = 960;
const NARROW_PX = 700;
const WIDTHS_PX: Readonly<Record<string, number>> = {
  '#': 48,
  time: 72,
  bottleneck: 152,
  occupancy: 136,
  grid: 104,
  "op's rate": 92,
  rate: 92,
  'can save': 76,
  registers: 76,
  'block 32': 80,
  target: 72,
};

const LEAST_ELASTIC_PX = 110;
const widthPxOf = ({ heading, elastic }: Column<Kernel>): number =>
  elastic ? LEAST_ELASTIC_PX : (WIDTHS_PX[heading] ?? 60);

interface Order {
  readonly heading: string;
  readonly descending: boolean;
}

/** The indexes of the kernels that hold every word. Unknown values come last in either direction. */
function arranged(
  kernels: readonly Kernel[],
  texts: readonly string[],
  search: string,
  column: Column<Kernel>,
  descending: boolean,
): number[] {
  const words = search.toLowerCase().replaceAll('×', 'x').split(/\s+/);
  const keys = kernels.map(
    column.value ?? ((kernel): string | number | null => column.cell(kernel)?.toLowerCase() ?? null),
  );
  return [...kernels.keys()]
    .filter((index) => words.every((word) => texts[index]!.includes(word)))
    .sort((a, b) => {
      const [first, second] = [keys[a] ?? null, keys[b] ?? null];
      if (first === null || second === null) return Number(first === null) - Number(second === null);
      return first === second ? 0 : first < second === descending ? 1 : -1;
    });
}

/** All that its row shows, and what its panel adds to that. */
const searchText = (kernel: Kernel, columns: readonly Column<Kernel>[]): string =>
  [kernel.name, kernel.op, kernel.shapes, kernel.kind, kernel.bottleneck, ...kernel.sources]
    .concat(columns.map(({ align, cell }) => (align ? null : cell(kernel))))
    .join(' ')
    .toLowerCase()
    .replaceAll('×', 'x');

export function KernelTable({ report: { kernels, hasTimeline } }: { report: Report }): VNode {
  const [search, setSearch] = useState('');
  const [order, setOrder] = useState<Order>({ heading: '#', descending: false });
  const [firstRow, setFirstRow] = useState(0);
  const [frame, width] = useWidth<HTMLDivElement>();
  const scroller = useRef<HTMLDivElement>(null);
  const all = useMemo(
    () => kernelColumns(kernels, true).filter(({ cell }) => kernels.some((kernel) => cell(kernel) !== null)),
    [kernels],
  );
  const mayGo = all.some(({ heading }) => heading === 'op')
    ? /^(calls|grid|bottleneck)$/
    : /^(calls|grid|floor|occupancy|\d+)$/;
  const columns = all.filter(
    ({ heading }) => !(width < WIDE_PX && heading.endsWith('rate')) && !(width < NARROW_PX && mayGo.test(heading)),
  );
  const texts = useMemo(() => kernels.map((kernel) => searchText(kernel, all)), [kernels, all]);
  const rows = useMemo(
    () =>
      arranged(
        kernels,
        texts,
        search,
        all.find(({ heading }) => heading === order.heading) ?? all[0]!,
        order.descending,
      ),
    [kernels, texts, search, all, order],
  );
  const { kernel: chosen, marked } = selection.value;

  // What is chosen elsewhere must show here, whatever the search.
  useEffect(() => {
    if (rows.filter((index) => marked.has(index)).length < marked.size) setSearch('');
  }, [marked]);
  useEffect(() => {
    const place = rows.findIndex((index) => marked.has(index));
    const box = scroller.current!;
    if (place < 0) return;
    box.scrollTop = clamp(box.scrollTop, (place + 1 - ROWS_IN_VIEW) * ROW_PX, place * ROW_PX);
    if (box.querySelector('table:focus'))
      keepInView(box.getBoundingClientRect().top + (place + 1) * ROW_PX - box.scrollTop, ROW_PX);
  }, [marked, rows]);

  function onKeyDown(event: KeyboardEvent): void {
    if (event.key === 'Enter' && event.target === event.currentTarget) focusPanel();
    const move = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: ROWS_IN_VIEW,
      PageUp: -ROWS_IN_VIEW,
      End: Infinity,
      Home: -Infinity,
    }[event.key];
    if (move === undefined || rows.length === 0) return;
    event.preventDefault();
    selectKernel(rows[clamp(rows.indexOf(chosen ?? -1) + move, 0, rows.length - 1)]!);
  }

  function heading({ heading: name, align }: Column<Kernel>): VNode {
    const isOrdered = order.heading === name;
    const descending = isOrdered ? !order.descending : Boolean(align) && name !== '#';
    const sort = (): void => {
      scroller.current!.scrollTop = 0;
      setOrder({ heading: name, descending });
    };
    return (
      <th key={name} class={align} aria-sort={isOrdered ? (order.descending ? 'descending' : 'ascending') : undefined}>
        <button type="button" {...explaining(/^(block )?\d+$/.test(name) ? 'By block size' : name)} onClick={sort}>
          {name}
        </button>
      </th>
    );
  }

  const top = clamp(firstRow - SPARE_ROWS, 0, Math.max(0, rows.length - ROWS_IN_VIEW));
  const shown = rows.slice(top, top + ROWS_IN_VIEW + 2 * SPARE_ROWS);
  const spacer = (count: number): VNode | false =>
    count > 0 && <tr class="spacer" style={{ height: `${count * ROW_PX}px` }} />;
  return (
    <Section
      title={hasTimeline ? 'Kernels, per step' : 'Kernels'}
      aside={
        <div class="tools">
          <small aria-live="polite">
            {whole(rows.length)} of {whole(kernels.length)}
          </small>
          <input
            type="search"
            aria-label="Search kernels"
            placeholder="Name, op, shape or cause"
            value={search}
            onInput={({ currentTarget }) => setSearch(currentTarget.value)}
          />
        </div>
      }
    >
      <div ref={frame}>
        <div
          class="kernels"
          ref={scroller}
          style={{ maxHeight: `${(ROWS_IN_VIEW + 1) * ROW_PX}px` }}
          onScroll={({ currentTarget }) => setFirstRow(Math.floor(currentTarget.scrollTop / ROW_PX))}
        >
          <table
            // biome-ignore lint/a11y/noNoninteractiveElementToInteractiveRole: ARIA defines a grid as an interactive table
            role="grid"
            tabIndex={0}
            style={{ minWidth: `${sumBy(columns, widthPxOf)}px` }}
            aria-label="Kernels; the arrow keys select one, and Enter goes to its panel"
            aria-rowcount={rows.length + 1}
            aria-activedescendant={chosen === null ? undefined : `kernel-${chosen}`}
            onKeyDown={onKeyDown}
          >
            <colgroup>
              {columns.map((column) => (
                <col key={column.heading} style={column.elastic ? undefined : { width: `${widthPxOf(column)}px` }} />
              ))}
            </colgroup>
            <thead>
              <tr>{columns.map(heading)}</tr>
            </thead>
            <tbody>
              {spacer(top)}
              {shown.map((index, place) => (
                <tr
                  key={index}
                  id={`kernel-${index}`}
                  aria-rowindex={top + place + 2}
                  aria-selected={marked.has(index)}
                  onClick={(event) => selectByPointer(index, event)}
                >
                  {columns.map(({ heading: name, cell, align, elastic }) => {
                    const text = printable(cell(kernels[index]!)?.slice(0, LONGEST_CELL) ?? '–');
                    return (
                      <td key={name} class={align} title={elastic ? text : undefined}>
                        {name === 'kernel' && <Mark tone={toneOf(kernels[index]!.kind)} />}
                        {text}
                      </td>
                    );
                  })}
                </tr>
              ))}
              {spacer(rows.length - top - shown.length)}
            </tbody>
          </table>
        </div>
      </div>
      <p class="note">
        {rows.length === 0
          ? 'No kernel matches.'
          : `Select a kernel to see its launch. ${occupancyLegend(kernels) ?? (kernels[0]!.build ? 'The percentages are occupancy at each block size.' : '')}`}
      </p>
    </Section>
  );
}
