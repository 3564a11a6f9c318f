/** What a process group may split among its ranks. */
export const PARTS_IN_JOB = ['data', 'tensor', 'pipeline', 'expert', 'context'] as const;

export type PartInJob = (typeof PARTS_IN_JOB)[number];
