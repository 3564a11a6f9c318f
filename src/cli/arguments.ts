// Parsers for option values. Commander puts the option's name in front of what they throw.
import { InvalidArgumentError, Option } from '@commander-js/extra-typings';

export function wholeNumber(text: string): number {
  if (!/^\d{1,15}$/.test(text)) throw new InvalidArgumentError('It must be a whole number.');
  return Number(text);
}

export function positiveNumber(text: string): number {
  const value = Number(text);
  if (!(value > 0 && Number.isFinite(value))) throw new InvalidArgumentError('It must be a number above 0.');
  return value;
}

/** `16,32,1`, `16x32x1` or `[16, 32, 1]`; null for anything else. */
export function parseSizes(text: string): number[] | null {
  const parts = text.replace(/^[[(]|[\])]$/g, '').split(/\s*[,x×*]\s*/i);
  return parts.every((part) => /^\d{1,15}$/.test(part.trim())) ? parts.map(Number) : null;
}

export function sizes(text: string): number[] {
  const parsed = parseSizes(text);
  if (!parsed) throw new InvalidArgumentError('It must be whole numbers, such as 128 or 16,32,1.');
  return parsed;
}

export function gemmShape(text: string): { m: number; n: number; k: number } {
  const [m, n, k, extra] = parseSizes(text) ?? [];
  if (!m || !n || !k || extra !== undefined)
    throw new InvalidArgumentError('It must be three sizes above 0, such as 4096x4096x4096.');
  return { m, n, k };
}

/** CUDA's own documents write KB for 1024 bytes. */
export function byteCount(text: string): number {
  const [, amount, kilo] = /^(\d+(?:\.\d+)?)\s*(k|kb|kib)?b?$/i.exec(text) ?? [];
  const bytes = Number(amount) * (kilo ? 1024 : 1);
  if (!Number.isInteger(bytes)) throw new InvalidArgumentError('It must be bytes, such as 12544 or 100KB.');
  return bytes;
}

export function timeUs(text: string): number {
  const [, amount, unit] = /^(\d+(?:\.\d+)?)\s*(us|µs|ms|s)$/.exec(text) ?? [];
  if (!Number(amount)) throw new InvalidArgumentError('It must be a time with its unit, such as 190ms, 950us or 1.2s.');
  return Number(amount) * (unit === 's' ? 1e6 : unit === 'ms' ? 1e3 : 1);
}

export const gpuOption = () =>
  new Option('--gpu <id>', 'a card from `warpsight gpus`, or a JSON file that describes one');
export const jsonOption = () => new Option('--json', 'print JSON only');
