// What a report says of communication, and of a job's ranks.
import { z } from 'zod';
import { PARTS_IN_JOB } from '../recognize/collectives.ts';

export const collectiveLabelSchema = z.object({
  name: z.string(),
  groupSize: z.number().nullable(),
  processGroup: z.string().nullable().describe("The group's name, where it was recorded."),
  firstRank: z.number().nullable().describe('The first rank of the group.'),
  groupRanks: z.array(z.number()).nullable().describe('Where the profiler lists them all.'),
  part: z.enum(PARTS_IN_JOB).nullable().describe('What the group splits among its ranks.'),
  linkShare: z
    .number()
    .nullable()
    .optional()
    .describe("From an all-to-all's split sizes: the share of its bytes that leaves or reaches this rank."),
  bytes: z.number().nullable().describe('The larger of the input and the output of one call.'),
});
