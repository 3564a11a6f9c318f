import { z } from 'zod';

export const pathPartSchema = z
  .enum(['host', 'compute', 'communication', 'copies', 'gaps'])
  .describe('Gaps lie between queued work, and between a launch and its start.');

export const criticalPathSchema = z
  .object({
    profiled: z.boolean().describe('False given the time of an unprofiled step: it is then the path of its replay.'),
    stepUs: z.number().describe('Of the steps that were followed. The parts on the path add up to it.'),
    parts: z.array(
      z.object({
        part: pathPartSchema,
        onPathUs: z.number(),
        offPathUs: z.number().nullable().describe('GPU work that something else hides.'),
      }),
    ),
    items: z
      .array(z.object({ part: pathPartSchema, name: z.string(), perStepUs: z.number() }))
      .describe('The ops, ranges and copies with the most time on it.'),
    waitsPerStep: z.number().describe('How often it returns to the host, after a call that waited for the GPU.'),
    rank: z
      .number()
      .nullable()
      .describe("In a job, the rank that this is about: the one with most of the job's critical path."),
  })
  .describe('The chain of host code and GPU work that sets the length of a step.');
