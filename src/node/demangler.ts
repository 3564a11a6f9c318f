// The package expects a bundler to link its WebAssembly, and does not mark its glue as a module, so both are done here.
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';

interface Glue {
  __wbg_set_wasm(exports: object): void;
  demangle_any(symbol: string): string;
}

// Node's types leave WebAssembly to the DOM's.
declare const WebAssembly: {
  instantiate(bytes: Uint8Array, imports: object): Promise<{ instance: { exports: { __wbindgen_start(): void } } }>;
};

const MAX_SYMBOL_LENGTH = 20_000;

async function instantiate(): Promise<(symbol: string) => string> {
  const read = (name: string): Buffer =>
    readFileSync(createRequire(import.meta.url).resolve(`gecko-profiler-demangle/${name}`));
  const glue: Glue = await import(`data:text/javascript;base64,${read('index_bg.js').toString('base64')}`);
  const { instance } = await WebAssembly.instantiate(read('index_bg.wasm'), { './index_bg.js': glue });
  glue.__wbg_set_wasm(instance.exports);
  instance.exports.__wbindgen_start();
  return (symbol) =>
    symbol.startsWith('_Z') && symbol.length < MAX_SYMBOL_LENGTH ? glue.demangle_any(symbol) : symbol;
}

let loading: ReturnType<typeof instantiate> | undefined;

export function loadDemangler(): ReturnType<typeof instantiate> {
  loading ??= instantiate();
  return loading;
}
