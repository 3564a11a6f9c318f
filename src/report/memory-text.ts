// What is alive at the peak of device memory, and the largest batch that fits.
import { byteSize, counted, digits, listed, percent, whole } from '../core/format.ts';
import { peakBytesAt, peakBytesOf, USABLE_SHARE } from '../result/memory.ts';
import type { Memory, MemoryPart } from '../result/report.ts';
import { section, type Terminal, wrapped } from './terminal.ts';

const BAR_WIDTH = 30;
const HOLDERS_NAMED = 3;
const PHASES = { forward: 'the forward pass', backward: 'the backward pass', optimizer: "the optimiser's step" };

export const partLabel = (part: MemoryPart): string => (part === 'optimizer state' ? 'optimiser state' : part);

export const memoryTitle = (memory: Memory): string =>
  `Memory at the peak of ${byteSize(peakBytesOf(memory))}${memory.rank === null ? '' : `, on rank ${memory.rank}`}`;

/** The largest first, without parts too small to show. */
export const partsToShow = (memory: Memory): Memory['atPeak'] =>
  memory.atPeak.filter(({ bytes }) => bytes >= 0.002 * peakBytesOf(memory)).sort((a, b) => b.bytes - a.bytes);

const place = ({ op, module }: Pick<Memory['peak'], 'op' | 'module'>): string =>
  [op, module].filter(Boolean).join(' in ');

function batchSentence(memory: Memory): string | null {
  const { largestBatchScale: scale, cardBytes, firstLayerBatch: batch, byBatch } = memory;
  if (byBatch.length === 0) return memory.noBatchReason;
  const doubled = `Twice the batch would take ${byteSize(peakBytesAt(memory, 2)!)}.`;
  if (scale === null || !cardBytes) return byBatch.some(({ batchBytes }) => batchBytes > 0) ? doubled : null;
  const room = `${percent(USABLE_SHARE)} of the card's ${byteSize(cardBytes)}`;
  if (scale <= 1) return `That is already over ${room}, so a larger batch is unlikely to fit.`;
  const size = batch
    ? `: ${whole(Number(Math.floor(batch * scale).toPrecision(3)))}, if the batch is the ${whole(batch)} that the first layer gets`
    : '';
  return `${doubled} About ${digits(Number(scale.toPrecision(3)))} times the batch fits in ${room}${size}.`;
}

export function memorySentences(memory: Memory): string[] {
  const { peak, holders, atPeak } = memory;
  const totalBytes = peakBytesOf(memory);
  const when = [
    peak.phase && `in ${PHASES[peak.phase]}`,
    place(peak) && `${peak.op ? 'at' : 'in'} ${place(peak)}`,
  ].filter(Boolean);
  const largest = holders
    .filter((holder) => holder.bytes >= 0.02 * totalBytes && place(holder))
    .slice(0, HOLDERS_NAMED)
    .map((holder) => `${byteSize(holder.bytes)} from ${place(holder)} (${counted(holder.blocks, 'tensor')})`);
  const sentences = [
    when.length > 0 && `The peak comes ${when.join(', ')}.`,
    largest.length > 0 && `The most is held by ${listed(largest)}.`,
    atPeak.some(({ name, bytes }) => name === 'other' && bytes >= 0.1 * totalBytes) &&
      '"Other" is held all through the step and matches no recorded shape: workspaces, caches, buffers or sharded state.',
    batchSentence(memory),
  ];
  return sentences.filter((sentence) => typeof sentence === 'string');
}

export function memoryLines(memory: Memory | null, screen: Terminal): string[] {
  if (!memory) return [];
  const bars = partsToShow(memory).map(({ name, bytes }) => {
    const share = bytes / peakBytesOf(memory);
    const bar = '█'.repeat(Math.round(BAR_WIDTH * share));
    return `  ${partLabel(name).padEnd(17)} ${byteSize(bytes).padStart(9)} ${percent(share).padStart(5)}  ${bar}`.trimEnd();
  });
  return section(memoryTitle(memory), [...bars, ...wrapped(memorySentences(memory).join(' '), screen, '  ')], screen);
}
