// The ranges with which vLLM and SGLang mark a step, and the sizes that their names hold.

/** Sums over some requests, of the tokens computed now (queries) and of all tokens so far (keys). */
export interface Lengths {
  readonly queries: number;
  readonly keys: number;
  readonly queriesSquared: number;
  readonly queriesTimesKeys: number;
}

export interface ServerStep {
  /** Idle is a pass of the engine's loop with no request in it. */
  readonly kind: 'prefill' | 'decode' | 'mixed' | 'idle';
  readonly requests: number;
  /** Null where the name does not say. */
  readonly tokens: number | null;
  /** Of the requests that read a prompt and of those that generate. Only detailed marks have them. */
  readonly lengths: { readonly prefill: Lengths; readonly decode: Lengths } | null;
  /** Whether its running requests may be a long prompt's later chunks, though they are counted as decoding. */
  readonly kindIsGuessed: boolean;
}

const VLLM = /^execute_(?:\d+_)?context_(\d+)\(([^)]*)\)_generation_(\d+)\(([^)]*)\)/;
const VLLM_2025 = /^execute_new_(\d+)_cached_(\d+)$/;
const SGLANG = /^step\[([A-Z_0-9]+) ([^\]]*)\]/;
const CAPTURE = /^capture_(\d+)_[A-Z]/;

const kindOf = (prefilling: number, decoding: number): ServerStep['kind'] =>
  prefilling > 0 ? (decoding > 0 ? 'mixed' : 'prefill') : decoding > 0 ? 'decode' : 'idle';

function vllmLengths(text: string): Lengths | null {
  const [queries, keys, queriesSquared, queriesTimesKeys] =
    /^sq(\d+)sk(\d+)sqsq(\d+)sqsk(\d+)$/.exec(text)?.slice(1).map(Number) ?? [];
  return queries === undefined
    ? null
    : { queries, keys: keys!, queriesSquared: queriesSquared!, queriesTimesKeys: queriesTimesKeys! };
}

function vllmStep([, prefilling, prefillText, decoding, decodeText]: readonly string[]): ServerStep {
  const [prefill, decode] = [vllmLengths(prefillText!), vllmLengths(decodeText!)];
  // In every form of the name, the first number in the brackets is the tokens.
  const tokens = Number(/\d+/.exec(prefillText!)?.[0]) + Number(/\d+/.exec(decodeText!)?.[0]);
  return {
    kind: kindOf(Number(prefilling), Number(decoding)),
    requests: Number(prefilling) + Number(decoding),
    tokens: Number.isFinite(tokens) ? tokens : null,
    lengths: prefill && decode && { prefill, decode },
    kindIsGuessed: false,
  };
}

function vllmStepOf2025(fresh: number, running: number): ServerStep {
  const kind = kindOf(fresh, running);
  const tokens = fresh > 0 ? null : running;
  return { kind, requests: fresh + running, tokens, lengths: null, kindIsGuessed: running > 0 };
}

function sglangStep(mode: string, text: string): ServerStep {
  const values = new Map([...text.matchAll(/(\w+)=(\d+)/g)].map(([, key, value]) => [key!, Number(value)]));
  const lengthsOf = (side: string): Lengths => ({
    queries: values.get(`${side}_sq`) ?? 0,
    keys: values.get(`${side}_sk`) ?? 0,
    queriesSquared: values.get(`${side}_sqsq`) ?? 0,
    queriesTimesKeys: values.get(`${side}_sqsk`) ?? 0,
  });
  const lengths = values.has('c_sk') || values.has('g_sk') ? { prefill: lengthsOf('c'), decode: lengthsOf('g') } : null;
  const requests = values.get('bs') ?? 0;
  // Checking or extending a draft is a part of decoding, with several tokens for each request.
  const decodes = /DECODE|VERIFY|DRAFT/.test(mode);
  const counted = lengths && lengths.prefill.queries + lengths.decode.queries;
  return {
    kind: mode === 'IDLE' || requests === 0 ? 'idle' : mode === 'MIXED' ? 'mixed' : decodes ? 'decode' : 'prefill',
    requests,
    tokens: values.get('toks') ?? counted ?? (mode === 'DECODE' ? requests : null),
    lengths,
    kindIsGuessed: false,
  };
}

/** Null where the name is no server's step mark. */
export function serverStepOf(name: string): ServerStep | null {
  if (name.length > 400) return null;
  const [vllm, older, sglang] = [VLLM.exec(name), VLLM_2025.exec(name), SGLANG.exec(name)];
  if (vllm) return vllmStep(vllm);
  if (older) return vllmStepOf2025(Number(older[1]), Number(older[2]));
  return sglang && sglangStep(sglang[1]!, sglang[2]!);
}

/** Whether it marks the work of a draft model, which is one phase of a step. */
export const isDraftMark = (name: string): boolean => /^step\[\w*DRAFT/.test(name);

/** The tokens that a graph was captured for, from the range that a server puts around the capture. */
export function capturedTokensOf(name: string): number | null {
  const tokens = CAPTURE.exec(name)?.[1];
  return tokens ? Number(tokens) : null;
}
