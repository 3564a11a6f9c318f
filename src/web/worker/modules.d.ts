// scripts/build-page.ts turns these into bytes.
declare module '*.wasm' {
  const bytes: Uint8Array;
  export default bytes;
}

declare module 'gecko-profiler-demangle/index_bg.js' {
  export function __wbg_set_wasm(exports: object): void;
  export function demangle_any(symbol: string): string;
}

/** Exists only in a worker, which the DOM's types leave out. */
declare class FileReaderSync {
  readAsArrayBuffer(blob: Blob): ArrayBuffer;
}
