import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { type Demangler, type DemanglerGlue, linkDemangler } from '../profile/demangler.ts';

async function instantiate(): Promise<Demangler> {
  const read = (name: string): Buffer =>
    readFileSync(createRequire(import.meta.url).resolve(`gecko-profiler-demangle/${name}`));
  // Some versions of Node take the package's JavaScript for CommonJS when it is imported from its own path.
  const glue: DemanglerGlue = await import(`data:text/javascript;base64,${read('index_bg.js').toString('base64')}`);
  return linkDemangler(glue, read('index_bg.wasm'));
}

let loading: Promise<Demangler> | undefined;

export function loadDemangler(): Promise<Demangler> {
  loading ??= instantiate();
  return loading;
}
