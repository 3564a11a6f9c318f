// gecko-profiler-demangle expects a bundler to link its WebAssembly, so that is done here.
import { instantiateWasm } from '../core/wasm.ts';

export interface DemanglerGlue {
  __wbg_set_wasm(exports: object): void;
  demangle_any(symbol: string): string;
}

export type Demangler = (symbol: string) => string;

const MAX_SYMBOL_LENGTH = 20_000;

export async function linkDemangler(glue: DemanglerGlue, wasm: Uint8Array): Promise<Demangler> {
  const { instance } = await instantiateWasm<{ __wbindgen_start(): void }>(wasm, { './index_bg.js': glue });
  glue.__wbg_set_wasm(instance.exports);
  instance.exports.__wbindgen_start();
  return (symbol) =>
    symbol.startsWith('_Z') && symbol.length < MAX_SYMBOL_LENGTH ? glue.demangle_any(symbol) : symbol;
}
