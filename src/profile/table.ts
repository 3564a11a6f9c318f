// Column tables: one typed array per field, so that an event costs tens of bytes and no object.

type ColumnType = Uint8ArrayConstructor | Int32ArrayConstructor | Float64ArrayConstructor;
export type TableSchema = Readonly<Record<string, ColumnType>>;

type Columns<Schema extends TableSchema> = { [Name in keyof Schema]: Schema[Name]['prototype'] };
export type Table<Schema extends TableSchema> = Readonly<Columns<Schema>> & { readonly count: number };

/** What an Int32 column holds until it is set: no row, no string, no id. Float64 columns start as NaN. */
export const NONE = -1;

export class TableBuilder<Schema extends TableSchema> {
  /** Replaced when the table grows, so read it after `addRow`. */
  columns: Columns<Schema>;
  count = 0;
  private capacity = 256;

  constructor(private readonly schema: Schema) {
    this.columns = this.allocate(undefined);
  }

  addRow(): number {
    if (this.count === this.capacity) {
      this.capacity = Math.ceil(this.capacity * 1.5);
      this.columns = this.allocate(this.columns);
    }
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
      if (Type !== Uint8Array) column.fill(Type === Int32Array ? NONE : Number.NaN, this.count);
      return [name, column];
    });
    return Object.fromEntries(entries);
  }
}
