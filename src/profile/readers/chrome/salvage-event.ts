// The slow path, for an event whose quotes and braces cannot be trusted. It searches for the known keys instead.
import { ARGUMENT_KEYS, EVENT_KEYS, type EventFields, Field, fieldsByKey } from './fields.ts';

/** One character for each byte, so that an offset in the text is an offset in the bytes. */
export const byteText = (bytes: Uint8Array): string => new TextDecoder('latin1').decode(bytes);

const EVENT_FIELDS = fieldsByKey(EVENT_KEYS);
const ARGUMENT_FIELDS = fieldsByKey(ARGUMENT_KEYS);
const ANY_EVENT_KEY = `"(?:${[...EVENT_FIELDS.keys(), 'id', 'bp', 's'].join('|')})"\\s*:`;

const NEXT_EVENT = new RegExp(`[,\\n][ \\t\\r]{0,64}(?=\\{\\s*${ANY_EVENT_KEY})`);
const KEY = /"([^"\n]{1,80})"\s*:\s*/g;
const EVENT_STRING_END = new RegExp(`"\\s*(?:,\\s*${ANY_EVENT_KEY}|\\}[\\s,]*$)`, 'g');
const ARGUMENT_STRING_END = /"\s*(?:,\s*"[^"\n]{1,80}"\s*:|\}\s*(?:\}|,\s*"))/g;
const LIST_END = /\]\s*(?:,\s*"[^"\n]{1,80}"\s*:|\})/g;
const BARE_END = /[\s,}"]/g;

/** The offset of the next thing after `start` that opens like an event, or -1. */
export function findNextEvent(bytes: Uint8Array, start: number, end: number): number {
  for (let window = 2048; ; window *= 4) {
    const stop = Math.min(end, start + window);
    const match = NEXT_EVENT.exec(byteText(bytes.subarray(start, stop)));
    if (match) return start + match.index + match[0].length;
    if (stop === end) return -1;
  }
}

function matchFrom(pattern: RegExp, text: string, from: number): RegExpExecArray | null {
  pattern.lastIndex = from;
  return pattern.exec(text);
}

/** Reads what it can of the bytes from `start` to `end`, which hold one event. */
export function salvageEvent(bytes: Uint8Array, start: number, end: number, fields: EventFields): void {
  fields.clear(bytes);
  const text = byteText(bytes.subarray(start, end));
  let inArguments = false;
  for (let key = matchFrom(KEY, text, 0), at = 0; key; key = matchFrom(KEY, text, at)) {
    at = key.index + key[0].length;
    const eventField =
      inArguments && key[1] === 'name' && fields.has(Field.name) ? undefined : EVENT_FIELDS.get(key[1]!);
    const field = eventField ?? ARGUMENT_FIELDS.get(key[1]!);
    if (field === Field.args) {
      inArguments = true;
      continue;
    }
    const isString = text[at] === '"';
    const isList = text[at] === '[';
    const stringEnd = inArguments ? ARGUMENT_STRING_END : EVENT_STRING_END;
    const from = at + Number(isString);
    const closing = matchFrom(isString ? stringEnd : isList ? LIST_END : BARE_END, text, from);
    if (!closing) return;
    const to = closing.index + Number(isList);
    if (field !== undefined && !fields.has(field)) fields.set(field, start + from, start + to);
    at = to + Number(isString);
  }
}
