// The plain building blocks of every view.
import type { ComponentChildren, VNode } from 'preact';
import { printable } from '../../core/format.ts';
import { clamp } from '../../core/numbers.ts';
import type { Column, Fact } from '../../report/terminal.ts';
import { Term } from './tip.tsx';

export function Section({
  title,
  aside,
  children,
}: {
  title: string;
  aside?: ComponentChildren;
  children: ComponentChildren;
}): VNode {
  return (
    <section aria-label={title}>
      <header>
        <h2>{title}</h2>
        {aside}
      </header>
      {children}
    </section>
  );
}

export function Facts({ facts }: { facts: readonly Fact[] }): VNode {
  return (
    <dl class="facts">
      {facts.map(
        ([label, value]) =>
          value && (
            <div key={label}>
              <dt>
                <Term name={label} />
              </dt>
              <dd>{printable(value)}</dd>
            </div>
          ),
      )}
    </dl>
  );
}

export type Figure = readonly [label: string, value: string, detail?: string | null];

export function Figures({ figures }: { figures: readonly Figure[] }): VNode {
  return (
    <dl class="figures">
      {figures.map(([label, value, detail]) => (
        <div key={label}>
          <dt>
            <Term name={label} />
          </dt>
          <dd>
            <b>{value}</b>
            <small>{detail && printable(detail)}</small>
          </dd>
        </div>
      ))}
    </dl>
  );
}

export const widthOf = (share: number): string => `${100 * clamp(share || 0, 0, 1)}%`;

export interface Bar {
  readonly label: string;
  readonly share: number;
  readonly text: string;
  /** A class that sets the colour. */
  readonly tone?: string;
}

export function Bars({ bars }: { bars: readonly Bar[] }): VNode {
  return (
    <dl class="bars">
      {bars.map(({ label, share, text, tone = 'matrix' }) => (
        <div key={label}>
          <dt>
            <Term name={label} />
          </dt>
          <dd class="track">
            <i class={tone} style={{ width: widthOf(share) }} />
          </dd>
          <dd>{text}</dd>
        </div>
      ))}
    </dl>
  );
}

export const Sentences = ({ items }: { items: readonly string[] }): VNode => (
  <ul class="sentences">
    {items.map((item) => (
      <li key={item}>{printable(item)}</li>
    ))}
  </ul>
);

/** For a few hundred rows at most. */
export function Table<Row>({
  rows,
  columns,
  last,
}: {
  rows: readonly Row[];
  columns: readonly Column<Row>[];
  last?: (row: Row) => VNode;
}): VNode {
  const classOf = ({ align, elastic, wraps }: Column<Row>): string | undefined =>
    align ?? (wraps ? 'wraps' : elastic ? 'elastic' : undefined);
  return (
    <div class="wide">
      <table class="plain">
        <thead>
          <tr>
            {columns.map((column) => (
              <th key={column.heading} class={classOf(column)}>
                <Term name={column.heading} />
              </th>
            ))}
            {last && <td />}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, index) => (
            <tr key={index}>
              {columns.map((column) => {
                const text = printable(column.cell(row) ?? '–');
                return (
                  <td
                    key={column.heading}
                    data-label={column.heading}
                    class={classOf(column)}
                    title={column.elastic ? text : undefined}
                  >
                    {text}
                  </td>
                );
              })}
              {last && <td>{last(row)}</td>}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

export const Problem = ({ text }: { text: string }): VNode => (
  <p class="problem" role="alert">
    {printable(text)}
  </p>
);
