// What a user asks to have predicted, and how they type it.
import { parseCount, parsePositive, ValueError } from '../core/values.ts';
import type { Gpu } from '../hardware/gpu.ts';

export interface Offer<Card = Gpu> {
  readonly gpu: Card;
  readonly pricePerHour?: number;
}

export interface Batches {
  /** That of the recorded step. */
  readonly from: number;
  readonly to: readonly number[];
}

export interface PredictionRequest {
  /** Without any, the recorded card. */
  readonly cards: readonly Offer[];
  readonly batches?: Batches;
}

/** Takes `2.49`, `$2.49/h` and `2,49 €`. */
const parsePrice = (text: string): number => parsePositive(text.replace(/\p{Sc}|\/\s*h(ou)?r?\s*$/giu, ''));

/** `h200=3.59,b200`. A comma before one or two last digits of a price is its decimal mark. */
export function parseOffers(text: string): Offer<string>[] {
  const items = text.replace(/(=\s*\p{Sc}?\s*\d+),(\d\d?)(?![\w.])/gu, '$1.$2').split(/[,;]/);
  const offers = items
    .filter((item) => item.trim() !== '')
    .map((item) => {
      const [, gpu = item, price] = /^(.*)=([^=]*)$/s.exec(item) ?? [];
      return { gpu: gpu.trim(), ...(price !== undefined && { pricePerHour: parsePrice(price) }) };
    });
  if (offers.length === 0) throw new ValueError(text, 'must name a card, such as h200 or h200=3.59');
  return offers;
}

/** `32:64`, or `32:16,64,128`. */
export function parseBatches(text: string): Batches {
  const [from, to, ...rest] = text.split(/:|->|→|\bto\b/);
  const wrong = new ValueError(text, 'must be the recorded batch size and a new one, such as 32:64 or 32:16,64');
  if (!to?.trim() || !from!.trim() || rest.length > 0) throw wrong;
  // In 32,768:65,536 the commas group digits.
  const sizes = [from!, ...(from!.includes(',') ? [to] : to.split(','))];
  if (sizes.some((size) => /^\s*0/.test(size))) throw wrong;
  const [recorded, ...others] = sizes.map(parseCount);
  return { from: recorded!, to: others };
}
