// One parser for each kind of value that people type, in a flag, a table's cell or a field of the page.
// A value is taken as meant, or refused with a reason and an example. Where it could mean two things, it is refused.
import { listed } from './format.ts';
import { InputError } from './input-error.ts';
import { product, sum } from './numbers.ts';

const MOST_QUOTED = 40;

export class ValueError extends InputError {
  /** `reason` continues a sentence whose subject is the value: "must be a whole number, such as 4096". */
  constructor(
    text: string,
    readonly reason: string,
  ) {
    super(`"${text.length > MOST_QUOTED ? `${text.slice(0, MOST_QUOTED)}…` : text}" ${reason}`);
  }
}

export type Parser<Value> = (text: string) => Value;

/** Puts the name of the column or field before a refusal. */
export function parsedAs<Value>(name: string, parse: Parser<Value>, text: string): Value {
  try {
    return parse(text);
  } catch (error) {
    throw error instanceof ValueError ? new InputError(`${name} ${error.message}`) : error;
  }
}

/** Without what pasting and spreadsheets add: invisible marks, full-width forms, odd spaces, quotes. */
const tidied = (text: string): string =>
  text
    .replace(/\p{Cf}/gu, '')
    .replace(/[！-～]/g, (wide) => wide.normalize('NFKC'))
    .replace(/\s+/g, ' ')
    .trim()
    .replace(/^=?["'“‘](.*)["'”’]$|^['+]/, '$1')
    .toLowerCase();

const eitherOf = (text: string, ...meanings: (string | number)[]): ValueError =>
  new ValueError(text, `could be ${meanings.join(' or ')}; write one`);

/** 1,234,567 or India's 12,34,567, with any mark between the groups and perhaps decimals after another. */
const GROUPED = /^([1-9]\d{0,2}([,. '’_])(?:(?:\d{3}\2)*|(?:\d{2}\2)+)\d{3})(?:(?!\2)[.,](\d+))?$/;

/** NaN for what is no number. A lone mark before three digits is taken to group them. */
function amountOf(plain: string): number {
  const [, groups, , decimals = '0'] = GROUPED.exec(plain) ?? [];
  if (groups) return Number(`${groups.replace(/\D/g, '')}.${decimals}`);
  return /^(\d+[.,]\d+|\d+\.?|\.\d+)(e[-+]?\d+)?$/.test(plain) ? Number(plain.replace(',', '.')) : Number.NaN;
}

/** Where decimals are possible, 1.500 is one and a half, and 1,500 depends on the writer's country. */
function decimalOf(plain: string, text: string): number {
  if (/^[1-9]\d{0,2},\d{3}$/.test(plain)) throw eitherOf(text, plain.replace(',', ''), Number(plain.replace(',', '.')));
  return /^\d+\.\d+$/.test(plain) ? Number(plain) : amountOf(plain);
}

function factorOf(plain: string, text: string): number {
  if (/^0x[\da-f]+$/.test(plain)) return Number(plain);
  const [, base, exponent] = /^(\d+) ?\^ ?(\d+)$/.exec(plain) ?? [];
  if (base) return Number(base) ** Number(exponent);
  const [, amount, prefix, binary] = /^(\d+(?:\.\d+)?) ?([km])(i?)$/.exec(plain) ?? [];
  const scaled = (unit: number): number => Number(amount) * unit ** (prefix === 'k' ? 1 : 2);
  if (binary) return scaled(1024);
  if (amount) throw eitherOf(text, Math.round(scaled(1000)), Math.round(scaled(1024)));
  if (/^[1-9]\d{0,2}\.000$/.test(plain)) throw eitherOf(text, plain.slice(0, -4), plain.replace('.', ''));
  return amountOf(plain);
}

function countOf(plain: string, text: string): number {
  const factors = plain.replaceAll('**', '^').split('*');
  const value = product(factors.map((factor) => factorOf(factor.trim(), text)));
  return Number.isSafeInteger(value) ? value : Number.NaN;
}

function required(value: number, text: string, kind: string): number {
  if (!Number.isFinite(value)) throw new ValueError(text, `must be ${kind}`);
  return value;
}

/** A whole number from 0 up: `4096`, `4,096`, `4Ki`, `2^12`, `4*1024` or `0x1000`. */
export const parseCount: Parser<number> = (text) =>
  required(countOf(tidied(text), text), text, 'a whole number, such as 128');

type Units = readonly (readonly [spellings: RegExp, size: number])[];

/** NaN where the unit is not one of `units`. */
function quantityOf(plain: string, text: string, units: Units): number {
  const [, amount = '', unit = ''] = /^(.*?[\d.]) ?([^\d.]*)$/.exec(plain) ?? [];
  const size = units.find(([spellings]) => spellings.test(unit))?.[1];
  // Fifteen digits drop the error of the multiplication, so that 1.1 ms is exactly 1100 us.
  return size === undefined ? Number.NaN : Number((decimalOf(amount, text) * size).toPrecision(15));
}

/** CUDA's own documents write KB for 1024 bytes. */
const BYTE_UNITS: Units = [...'kmgt'].map((prefix, index) => [new RegExp(`^${prefix}i?b?$`), 1024 ** (index + 1)]);

/** `12544`, `100KB`, `48k`, `12.25 KiB` or `80 GB`. A rounded figure such as `8.13 KiB` is taken to the nearest byte. */
export function parseBytes(text: string): number {
  const plain = tidied(text);
  const bytes = /[kmgt]i?b?$/.test(plain)
    ? Math.round(quantityOf(plain, text, BYTE_UNITS))
    : countOf(plain.startsWith('0x') ? plain : plain.replace(/ ?(b|bytes?)$/, ''), text);
  return required(Number.isSafeInteger(bytes) ? bytes : Number.NaN, text, 'whole bytes, such as 12544 or 100KB');
}

const TIME_UNITS: Units = [
  [/^(ns|nsecs?|nanoseconds?)$/, 1e-3],
  [/^([uµμ](s|secs?|seconds?)|microseconds?)$/, 1],
  [/^(ms|msecs?|mseconds?|milliseconds?)$/, 1e3],
  [/^(s|secs?|seconds?)$/, 1e6],
  [/^(m|mins?|minutes?)$/, 60e6],
  [/^(h|hrs?|hours?)$/, 3600e6],
];

/** A time above 0, with its unit: `190ms`, `1,2 s`, `10 min` or `1h30m`. Progress bars' `1.2s/it` is one too. */
export function parseTimeUs(text: string): number {
  const parts = tidied(text)
    .replace(/ ?\/ ?(it|iter|step)$/, '')
    .split(/(?<=[smhnr]) ?(?=\d)/);
  const us = sum(parts.map((part) => quantityOf(part, text, TIME_UNITS)));
  return required(us > 0 ? us : Number.NaN, text, 'a time above 0 with its unit, such as 190ms, 1.2s or 10min');
}

const PERCENT = /^(%|percent|per cent|pct)$/;

/** `5%` is 0.05. The sign is required, since a bare 0.05 or 5 could mean either. */
export const parseShare: Parser<number> = (text) =>
  required(quantityOf(tidied(text), text, [[PERCENT, 0.01]]), text, 'a percentage, such as 5%');

/** For a setting that is itself in whole percent, where the sign may be left out. */
export const parseWholePercent: Parser<number> = (text) =>
  required(countOf(tidied(text).replace(/ ?%$/, ''), text), text, 'a whole percentage, such as 50%');

function parserOfPositive(units: Units, kind: string): Parser<number> {
  return (text) => {
    const value = quantityOf(tidied(text), text, [[/^$/, 1], ...units]);
    return required(value > 0 ? value : Number.NaN, text, kind);
  };
}

export const parsePositive = parserOfPositive([], 'a number above 0, such as 1.5');
export const parseGbPerSecond = parserOfPositive(
  [
    [/^(gb\/s|gbps|gbyte\/s(econd)?)$/, 1],
    [/^(tb\/s|tbyte\/s(econd)?)$/, 1000],
  ],
  'a bandwidth above 0, such as 900 or 2.9TB/s',
);
export const parseTflopPerSecond = parserOfPositive(
  [
    [/^tflop(s|\/s|s\/s)?$/, 1],
    [/^gflop(s|\/s|s\/s)?$/, 1e-3],
    [/^pflop(s|\/s|s\/s)?$/, 1000],
  ],
  'a rate above 0, such as 400 or 400 TFLOP/s',
);

/** Whole numbers in a row: `16x32x1`, `16,32,1`, `(16, 32, 1)` or `4,096 × 768`. `1,024` is one number. */
export function parseSizes(text: string): number[] {
  const plain = tidied(text)
    .replace(/^(?:dim3|torch\.size)? ?[[({]{1,2} ?(.*?),? ?[\])}]{1,2}$/, '$1')
    .replaceAll('**', '^');
  const hasZeroGroup = /\d[, ]0\d\d(?!\d)/.test(plain);
  const isOne = /^0x[\da-f]+$/.test(plain) || (hasZeroGroup && GROUPED.test(plain));
  const separator = [/[x×✕*]/, /;/, /, /, /,/, /(?<=\d) (?=\d)/].find((each) => each.test(plain));
  const parts = isOne || !separator ? [plain] : plain.split(separator).map((part) => part.trim());
  // A part such as 024 is the end of a number that was split at its thousands.
  const isSplitWrongly = parts.length > 1 && parts.some((part) => /^0\d/.test(part));
  return parts.map((part) =>
    required(isSplitWrongly ? Number.NaN : countOf(part, text), text, 'whole numbers, such as 128 or 16x32x1'),
  );
}

/** As parseSizes, where one number may well be in the thousands, so that `16,384` has two meanings. */
export function parseGrid(text: string): number[] {
  const sizes = parseSizes(text);
  const plain = tidied(text);
  if (sizes.length > 1 && GROUPED.test(plain)) throw eitherOf(text, amountOf(plain), sizes.join('x'));
  return sizes;
}

/** A spreadsheet groups thousands by itself, so in a cell `16,384` is one number. */
export const parseGridInCell: Parser<number[]> = (text) =>
  GROUPED.test(tidied(text)) ? [parseCount(text)] : parseSizes(text);

/** A matrix product's sizes: `4096x50257x768`, or `M=4096, N=50257, K=768` in any order. */
export function parseShape(text: string): { m: number; n: number; k: number } {
  const [before, ...named] = tidied(text).split(/[,;]? ?\b([mnk]) ?[=:] ?/);
  const byName = (axis: string): number => countOf(named[named.indexOf(axis) + 1]!, text);
  const isNamed = before === '' && named.length === 6;
  const [m, n, k, extra] = isNamed ? [...'mnk'].map(byName) : /^[\W\d]/.test(tidied(text)) ? parseSizes(text) : [];
  if (!m || !n || !k || extra !== undefined)
    throw new ValueError(text, 'must be three sizes above 0, such as 4096x4096x4096');
  return { m, n, k };
}

const bare = (name: string): string =>
  tidied(name)
    .replace(/^(torch|jnp|np|tf)\.|^c10::/, '')
    .replace(/[-_ ]/g, '');

/** What frameworks and CUDA call the number types. */
const TYPE_SPELLINGS: Readonly<Record<string, RegExp>> = {
  bf16: /^(nv)?bfloat16$/,
  fp16: /^(float16|f16|half)$/,
  fp32: /^(float32|f32|float|single)$/,
  tf32: /^tensorfloat32$/,
  fp64: /^(float64|f64|double)$/,
  fp8: /^(float8|f8|(fp8|float8)?e4m3(fn)?)$/,
  fp4: /^(float4|nvfp4)$/,
  int8: /^[is]8$/,
};

/** One of `choices`, in any case. A number type may have a framework's name, such as `torch.bfloat16`. */
export function parseChoice<Choice extends string>(text: string, choices: readonly Choice[]): Choice {
  const typed = bare(text);
  const choice = choices.find((each) => bare(each) === typed || TYPE_SPELLINGS[each]?.test(typed));
  if (choice === undefined) throw new ValueError(text, `must be ${listed(choices, 'or')}`);
  return choice;
}
