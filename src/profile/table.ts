// Column tables: one typed array per field, so that an event costs tens of bytes and no object.

import { InputError } from '../core/input-error.ts';

type ColumnType = Uint8ArrayConstructor | Int32ArrayConstructor | Float64ArrayConstructor;
export type TableSchema = Readonly<Record<string, ColumnType>>;

type Columns<Schema extends TableSchema> = { [Name in keyof Schema]: Schema[Name]['prototype'] };
export type Table<Schema extends TableSchema> = Readonly<Columns<Schema>> & { readonly count: number };

/** What an Int32 column holds until it is set: no row, no string, no id. Float64 columns start as NaN. */
export const NONE = -1;

const READY_ROWS = 256;
/** A table grows fourfold up to here, which saves copying. */
const FAST_GROWTH_ROWS = 1_000_000;
const MOST_ROWS = 100_000_000;

export class TableBuilder<Schema extends TableSchema> {
  /** Replaced when the table grows, so read it after `addRow`. */
  columns: Columns<Schema>;
  count = 0;
  private capacity = READY_ROWS;

  constructor(private readonly schema: Schema) {
    this.columns = this.allocate(undefined);
  }

  addRow(): number {
    if (this.count === this.capacity) {
      if (this.count >= MOST_ROWS)
        throw new InputError(`it has over ${MOST_ROWS / 1e6} million events of one kind; record fewer steps`);
      this.capacity = Math.min(MOST_ROWS, (this.capacity < FAST_GROWTH_ROWS ? 4 : 2) * this.capacity);
      this.columns = this.allocate(this.columns);
    }
    // Rows are made ready a few at a time, so that spare capacity is never touched and takes no memory.
    if (this.count % READY_ROWS === 0)
      for (const column of Object.values(this.columns))
        if (!(column instanceof Uint8Array))
          column.fill(column instanceof Int32Array ? NONE : Number.NaN, this.count, this.count + READY_ROWS);
    return this.count++;
  }

  finish(): Table<Schema> {
    const entries = Object.entries(this.columns).map(([name, column]) => [name, column.subarray(0, this.count)]);
    return { ...Object.fromEntries(entries), count: this.count };
  }

  private allocate(previous: Columns<Schema> | undefined): Columns<Schema> {
    const entries = Object.entries(this.schema).map(([name, Type]) => {
      const column = new Type(this.capacity);
      if (previous) column.set(previous[name]!);

      return [name, column];
    });
    return Object.fromEntries(entries);
  }
}
