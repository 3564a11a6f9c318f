// Text exports can stand anywhere amid a program's output, so they are told apart only once the whole text is there.

import { InputError } from '../../../core/input-error.ts';
import { concatBytes, decodeText } from '../../../core/text.ts';
import type { Profile } from '../../profile.ts';
import { readNcuCsv } from '../ncu/csv-export.ts';
import { readSourcePage } from '../ncu/source-page.ts';
import { readNcuText } from '../ncu/text-export.ts';
import { readKernelSummary } from '../nsys/kernel-summary.ts';
import { type ByteSource, NOT_A_PROFILE, type Reader } from '../reader.ts';
import { readCompilerLog } from './compiler-log.ts';
import { readProfilerTable } from './profiler-table.ts';

const MAX_TEXT_BYTES = 256 * 2 ** 20;

/** Each returns null for text that is not its own. */
const TEXT_READERS = [readSourcePage, readNcuCsv, readNcuText, readKernelSummary, readProfilerTable, readCompilerLog];

// biome-ignore lint/suspicious/noControlCharactersInRegex: the colour codes of a captured terminal
const COLOUR_CODE = /\u001b\[[\d;]*[mK]/g;

export function createTextReader(source: ByteSource): Reader {
  const chunks: Uint8Array[] = [];
  let length = 0;
  return {
    push(chunk) {
      length += chunk.length;
      if (length > MAX_TEXT_BYTES)
        throw new InputError(
          `a text export may have ${MAX_TEXT_BYTES / 2 ** 20} MiB at most; pass the report file itself`,
        );
      chunks.push(new Uint8Array(chunk));
    },
    async finish(): Promise<Profile> {
      const text = decodeText(concatBytes(chunks)).replace(COLOUR_CODE, '').replaceAll('\u00a0', ' ');
      for (const read of TEXT_READERS) {
        const profile = await read(text, source);
        if (profile) return profile;
      }
      if (text.includes('ERR_NVGPUCTRPERM'))
        throw new InputError(
          'Nsight Compute was not allowed to read the counters (ERR_NVGPUCTRPERM), so it holds no results',
        );
      throw new InputError(
        /==(PROF|ERROR|WARNING)==/.test(text) ? 'it is output of Nsight Compute, but holds no results' : NOT_A_PROFILE,
      );
    },
  };
}
