// The folder that `warpsight optimize` leaves: its result, and a trace from before and from after the changes.
import { z } from 'zod';
import { parseJson, validated } from '../core/json-file.ts';
import type { Optimization } from '../result/optimization.ts';
import { byPath, nameOf, partsOf, type SessionFile } from './files.ts';
import { isCapture } from './shapes.ts';

/** Only enough to tell it from another file of that name. */
const resultSchema = z.looseObject({
  beforeUs: z.number(),
  afterUs: z.number(),
  trials: z.array(
    z.looseObject({
      title: z.string(),
      changes: z.array(z.string()),
      predictedAlone: z.array(z.object({ title: z.string(), savingUs: z.number() })).default([]),
    }),
  ),
  kept: z.array(z.looseObject({ byHand: z.array(z.string()) })),
  left: z.looseObject({}),
  edits: z.array(z.looseObject({ catch: z.string().nullable().default(null) })),
});

export const isOptimizeResult = (file: SessionFile): boolean => nameOf(file) === 'speedups.json';

export const parseOptimization = (text: string): Optimization =>
  validated(resultSchema, parseJson(text)) as unknown as Optimization;

/** The files of the run before, and of the run after if a change was kept. The first rank stands for a job. */
export function runsBeside<File extends SessionFile>(result: File, files: readonly File[]): File[][] {
  const folder = partsOf(result.path).slice(0, -1);
  return ['trace-before', 'trace-after'].flatMap((name) => {
    const inside = files.filter(({ path }) =>
      partsOf(path)
        .join('/')
        .startsWith(`${[...folder, name].join('/')}/`),
    );
    const [first] = inside.filter((file) => !isCapture(file)).sort(byPath);
    return first ? [[first, ...inside.filter(isCapture)]] : [];
  });
}
