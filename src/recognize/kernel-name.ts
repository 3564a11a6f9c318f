// The parts of a C++ kernel's name, and a short form of it for people.

/** The names inside an Itanium-mangled symbol, which are each written after their length, without the namespaces. */
function mangledWords(name: string): string[] {
  const words: string[] = [];
  // A literal such as `Li64E` holds a number that is no length.
  const length = /L[a-z]n?\d+E|S\d*_|(\d+)/g;
  for (let match = length.exec(name); match; match = length.exec(name)) {
    const word = name.slice(length.lastIndex, length.lastIndex + Number(match[1] ?? 0));
    if (word.length < Number(match[1])) continue;
    length.lastIndex += word.length;
    if (word.length >= 4 && !/\d/.test(name[length.lastIndex] ?? '')) words.push(word);
  }
  return words;
}

/** A mangled symbol begins with its namespaces and its own name, one right after the other. */
export function mangledFunctionName(name: string): string {
  let [rest, word] = [name.replace(/^_ZN?L?/, ''), ''];
  for (let length = /^\d+/.exec(rest)?.[0]; length; length = /^\d+/.exec(rest)?.[0]) {
    word = rest.slice(length.length, length.length + Number(length));
    rest = rest.slice(length.length + Number(length));
  }
  return word;
}

const WRAPPERS =
  /^(\w*elementwise\w*_kernel\w*|reduce_kernel|multi_tensor_apply_kernel|Kernel2?|kernel|device_kernel|kentry|gpu_\w+|enable_\w+|\w+Metadata|[AB]?(Unary|Binary)Functor|ReduceOp|func_wrapper_t|\w+OpList\w*Functor|\w+OpScalar\w*Functor|UnaryOpFunctor)$/;
const NOT_A_NAME =
  /^(void|at|native|std|c10|cuda|detail|cutlass\w{0,12}|gemm|conv|templates|anonymous|gfx\w+_t|fbgemm_gpu|namespace|float|double|long|int|unsigned|char|bool|true|false|BFloat16|Half|binary_internal)$/;

const withoutNoise = (name: string): string =>
  name.replace(/^void /, '').replace(/(\(anonymous namespace\)|<unnamed>)::|^std::enable_if<.*?>::type /g, '');

/** Without its return type and its parameters. */
export function signatureOf(name: string): string {
  const plain = withoutNoise(name);
  let depth = 0;
  for (let at = 0; at < plain.length; at++) {
    if (plain[at] === '(' && depth === 0) return plain.slice(0, at);
    depth += Number(plain[at] === '<') - Number(plain[at] === '>');
  }
  return plain;
}

/** Without namespaces, template arguments and parameters. */
export const functionNameOf = (name: string): string =>
  /^[^<(]*/.exec(withoutNoise(name))![0].split('::').at(-1)!.trim();

/** A printed table cuts long names off, and the stump of a word says nothing. */
const plainWords = (name: string): string[] =>
  signatureOf(name).match(/\b[A-Za-z_]\w*\b(?!::[A-Za-z(]|:*\.{3}$)/g) ?? [];

export function shortNameOf(name: string): string {
  const isMangled = name.startsWith('_Z');
  const outer = isMangled ? mangledFunctionName(name) : functionNameOf(name);
  if (outer && !WRAPPERS.test(outer)) return outer;
  // ThunderKittens runs every kernel through one template.
  if (outer === 'kernel' && !isMangled && !name.includes('kittens::'))
    return /(\w+)::kernel\b/.exec(name)?.[1] ?? outer;
  const words = isMangled ? mangledWords(name) : plainWords(name);
  const inner = words.find((word) => !WRAPPERS.test(word) && !NOT_A_NAME.test(word));
  if (!inner) return outer || name;
  const family = /elementwise|reduce|multi_tensor/.exec(outer)?.[0];
  const functor = inner.replace(/CUDAFunctor(OnSelf|OnOther)?_|_?(kernel|cuda|impl|functor)/gi, '') || inner;
  return family ? `${family.replace('_', '-')} ${functor}` : inner;
}
