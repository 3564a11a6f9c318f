// Node's types leave WebAssembly to the DOM's.
interface Instantiated<Exports> {
  readonly instance: { readonly exports: Exports };
  readonly module: object;
}

declare const WebAssembly: {
  instantiate<Exports>(bytes: Uint8Array, imports: object): Promise<Instantiated<Exports>>;
};

export const instantiateWasm = <Exports>(bytes: Uint8Array, imports: object): Promise<Instantiated<Exports>> =>
  WebAssembly.instantiate(bytes, imports);
