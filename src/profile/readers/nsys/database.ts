// A SQLite file of any size, read in place through a read-only file system of a few lines.
import sqlite3InitModule from '@sqlite.org/sqlite-wasm';
import { InputError } from '../../../core/input-error.ts';
import { instantiateWasm } from '../../../core/wasm.ts';
import type { RandomAccess } from '../reader.ts';

type Pointer = number;

/** The part of the library that is used here; its own types leave the raw exports out. */
interface Sqlite {
  readonly capi: Record<
    'sqlite3_vfs' | 'sqlite3_io_methods' | 'sqlite3_file',
    new (
      at?: Pointer,
    ) => Record<string, unknown> & { pointer: Pointer }
  >;
  readonly vfs: { installVfs(parts: object): void };
  readonly oo1: {
    DB: new (options: object) => { prepare(sql: string): { pointer: Pointer; finalize(): void }; close(): void };
  };
  readonly wasm: {
    heap8u(): Uint8Array;
    poke(at: Pointer, value: number | bigint, type: string): void;
    cstrToJs(at: Pointer): string | null;
    allocCString(text: string): Pointer;
    readonly exports: {
      sqlite3_step(statement: Pointer): number;
      sqlite3_column_double(statement: Pointer, column: number): number;
      sqlite3_column_type(statement: Pointer, column: number): number;
      sqlite3_column_text(statement: Pointer, column: number): Pointer;
    };
  };
}

const STATUS = { ok: 0, readOnly: 8, notFound: 12, cannotOpen: 14, row: 100, done: 101, shortRead: 522 };
const NULL_TYPE = 5;
const MAIN_DATABASE = 0x100;
const IMMUTABLE = 0x2000;
const FILE_SYSTEM = 'profile';

function loadSqlite(wasm: Uint8Array | undefined): Promise<Sqlite> {
  const load = sqlite3InitModule as unknown as (options?: object) => Promise<Sqlite>;
  if (!wasm) return load();
  return load({
    instantiateWasm: (imports: object, receive: (instance: object, module: object) => void) =>
      instantiateWasm(wasm, imports).then(({ instance, module }) => receive(instance, module)),
  });
}

function installFileSystem({ capi, vfs, wasm }: Sqlite, file: RandomAccess): void {
  const ok = (): number => STATUS.ok;
  const refuse = (): number => STATUS.readOnly;
  const answer = (at: Pointer, value: number | bigint, type = 'i32'): number => {
    wasm.poke(at, value, type);
    return STATUS.ok;
  };
  const io = Object.assign(new capi.sqlite3_io_methods(), { $iVersion: 1 });
  const ioMethods = {
    xRead(_file: Pointer, to: Pointer, bytes: number, offset: bigint): number {
      const target = wasm.heap8u().subarray(to, to + bytes);
      const read = file.read(target, Number(offset));
      target.fill(0, read);
      return read === bytes ? STATUS.ok : STATUS.shortRead;
    },
    xFileSize: (_file: Pointer, out: Pointer) => answer(out, BigInt(file.sizeBytes), 'i64'),
    xCheckReservedLock: (_file: Pointer, out: Pointer) => answer(out, 0),
    xFileControl: () => STATUS.notFound,
    xSectorSize: () => 4096,
    xDeviceCharacteristics: () => IMMUTABLE,
    ...{ xClose: ok, xSync: ok, xLock: ok, xUnlock: ok, xWrite: refuse, xTruncate: refuse },
  };
  const system = Object.assign(new capi.sqlite3_vfs(), { $iVersion: 1, $szOsFile: 16, $mxPathname: 64 });
  const systemMethods = {
    xOpen: (_vfs: Pointer, _name: Pointer, opened: Pointer, flags: number) =>
      flags & MAIN_DATABASE ? answer(opened, io.pointer) : STATUS.cannotOpen,
    xAccess: (_vfs: Pointer, _name: Pointer, _flags: number, out: Pointer) => answer(out, 0),
    xFullPathname: (_vfs: Pointer, _name: Pointer, _size: number, out: Pointer) => answer(out, 0x2f, 'i16'),
    xGetLastError: ok,
    xDelete: refuse,
  };
  vfs.installVfs({
    io: { struct: io, methods: ioMethods },
    vfs: { struct: system, methods: systemMethods, name: FILE_SYSTEM },
  });
}

/** The current row. A column that the table lacks is NULL. */
export interface Row<Column extends string> {
  /** NaN for NULL. */
  number(column: Column): number;
  text(column: Column): string | null;
}

export class Database {
  /** Tables of which only a part could be read. */
  readonly damagedTables = new Set<string>();
  private readonly tables = new Set<string>();

  private constructor(
    private readonly sqlite: Sqlite,
    private readonly connection: InstanceType<Sqlite['oo1']['DB']>,
  ) {}

  static async open(file: RandomAccess, wasm?: Uint8Array): Promise<Database> {
    const sqlite = await loadSqlite(wasm);
    installFileSystem(sqlite, file);
    try {
      const database = new Database(sqlite, new sqlite.oo1.DB({ filename: '/profile', flags: 'r', vfs: FILE_SYSTEM }));
      // Only real tables: a view could run for ever.
      database.query("SELECT name FROM sqlite_master WHERE type = 'table'", ['name'], (row) =>
        database.tables.add(row.text('name')!),
      );
      return database;
    } catch {
      throw new InputError('it is a SQLite file, but damaged or cut short; export it again');
    }
  }

  has(table: string): boolean {
    return this.tables.has(table);
  }

  /** Returns whether it reached the end. The raw exports are many times faster than the library's own row access. */
  private query<Column extends string>(
    sql: string,
    names: readonly Column[],
    visit: (row: Row<Column>) => void,
  ): boolean {
    const { exports, cstrToJs } = this.sqlite.wasm;
    const statement = this.connection.prepare(sql);
    const { pointer } = statement;
    const places = Object.fromEntries(names.map((name, index) => [name, index])) as Record<Column, number>;
    const row: Row<Column> = {
      number(column) {
        const value = exports.sqlite3_column_double(pointer, places[column]);
        return value === 0 && exports.sqlite3_column_type(pointer, places[column]) === NULL_TYPE ? Number.NaN : value;
      },
      text: (column) => cstrToJs(exports.sqlite3_column_text(pointer, places[column])),
    };
    try {
      let status = exports.sqlite3_step(pointer);
      for (; status === STATUS.row; status = exports.sqlite3_step(pointer)) visit(row);
      return status === STATUS.done;
    } finally {
      statement.finalize();
    }
  }

  /** Visits each row of a table, if there is one. `derived` are SQL expressions, each over the one column that it begins with. */
  forEach<Column extends string, Derived extends string = never>(
    table: string,
    columns: readonly Column[],
    derived: Readonly<Record<Derived, string>>,
    visit: (row: Row<Column | Derived>) => void,
  ): void {
    if (!this.has(table)) return;
    const present = new Set<string | null>();
    this.query(`SELECT name FROM pragma_table_info('${table}')`, ['name'], (row) => present.add(row.text('name')));
    const expressions = [...columns, ...Object.values<string>(derived)].map((sql) =>
      present.has(/^\w+/.exec(sql)![0]) ? sql.replace(/^\w+/, '"$&"') : 'NULL',
    );
    const names = [...columns, ...(Object.keys(derived) as Derived[])];
    if (!this.query(`SELECT ${expressions.join(', ')} FROM ${table}`, names, visit)) this.damagedTables.add(table);
  }

  close(): void {
    this.connection.close();
  }
}
