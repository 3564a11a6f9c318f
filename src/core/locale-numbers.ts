// Numbers in a file written in someone's locale. The decimal mark is decided once for the file, never for a cell.
import { InputError } from './input-error.ts';

// U+FFFD is what a no-break space or a curly quote becomes in a file that was not saved as Unicode.
const SPACERS = /[\s'’_\ufffd]/g;
const PLAIN = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;

/** What a cell shows the decimal mark to be, if anything. A lone mark before three digits shows nothing. */
function decimalMarkOf(cell: string): ',' | '.' | null {
  const [, whole, mark, tail] = /^[-+]?([\d.,]*?)([.,])(\d+)(?:e[-+]?\d+)?$/i.exec(cell.replace(SPACERS, '')) ?? [];
  if (!mark) return null;
  const other = mark === ',' ? '.' : ',';
  // A mark that occurs twice groups thousands, as in 1.234.567, so the decimal mark is the other one. 127.0.0.1 is no
  // number.
  if (whole!.includes(mark)) return tail!.length === 3 ? other : null;
  return tail!.length !== 3 || whole!.includes(other) || /^0?$|^\d{4}/.test(whole!) ? (mark as ',' | '.') : null;
}

/**
 * Returns a parser that gives NaN for `n/a` and the like. Where no cell shows the decimal mark, 1,234 and 1.234 are
 * both 1234.
 */
export function numberParserFor(cells: Iterable<string>): (cell: string) => number {
  const votes = { ',': 0, '.': 0 };
  for (const cell of cells) {
    const mark = cell.length < 40 ? decimalMarkOf(cell) : null;
    if (mark) votes[mark]++;
  }
  if (Math.min(votes[','], votes['.']) > 0.2 * Math.max(votes[','], votes['.']))
    throw new InputError('its numbers mix decimal commas and decimal points; export it again');
  const grouping = votes[','] > votes['.'] ? /\./g : votes['.'] > 0 ? /,/g : /[.,]/g;
  return (cell) => {
    const plain = cell.replace(SPACERS, '').replace(grouping, '').replace(',', '.');
    return PLAIN.test(plain) ? Number(plain) : Number.NaN;
  };
}
