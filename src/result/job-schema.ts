// What a report says of communication, and of a job's ranks.
import { z } from 'zod';
import { PARTS_IN_JOB } from '../model/parallelism.ts';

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

const index = z.number().int().nonnegative();

const skeletonCallSchema = z.object({
  label: index,
  step: index,
  startUs: z.number(),
  endUs: z.number(),
  exposedUs: z.number().describe('Its time with no compute beside it.'),
  waitsForRanks: z.boolean().describe('False for copies.'),
  legs: z.array(z.object({ sends: z.boolean(), peer: z.number() })).describe('Its sends and receives.'),
  sequence: z.number().nullable(),
  arrivalNode: index,
  endNode: index.describe('It has no edges: the job decides when the call ends.'),
});

const skeletonShape = z.object({
  steps: z.array(
    z.object({ name: z.string(), startUs: z.number(), endUs: z.number(), hostNode: index, endNode: index }),
  ),
  labels: z.array(collectiveLabelSchema),
  calls: z.array(skeletonCallSchema).describe('In the order of their launch.'),
  busyUs: z.array(z.number()).describe('The start and the end of each stretch of compute.'),
  stepOfNode: z.array(z.number().int()).describe('-1 for the first two: when the host and the GPU are free to begin.'),
  edgeFrom: z.array(index),
  edgeTo: z.array(index).describe('Rising. A node comes at the latest of its edges, each its time after its source.'),
  hostScales: z.array(z.number()).describe("Falling from 1: the factors on the host's time that edges are given for."),
  hostPrior: z
    .object({ low: z.number(), expected: z.number(), high: z.number() })
    .describe('That factor without the profiler, from what it recorded.'),
  variants: z
    .array(
      z.object({
        name: z.string().describe('A fix, `together` for all findings, or `recorded`, which comes first.'),
        workScale: z.number().positive(),
        spread: z.number().describe('How far, as a share, its saving may be off.'),
        edgesUs: z.array(z.string()).describe("For each host scale, the edges' times with spaces between them."),
      }),
    )
    .min(1),
  hostSteps: z
    .array(z.object({ name: z.string(), durationUs: z.number(), computeUs: z.number(), communicationUs: z.number() }))
    .nullable()
    .describe('For a rank without a GPU: its steps, and their time in ops and in waiting for collectives.'),
});

function holdsTogether(skeleton: z.output<typeof skeletonShape>): boolean {
  const { steps, labels, calls, stepOfNode, edgeFrom, edgeTo, hostScales, variants } = skeleton;
  const nodes = stepOfNode.length;
  const fitsEdges = (text: string): boolean =>
    text.split(' ').filter((word) => word !== '' && Number.isFinite(Number(word))).length === edgeTo.length;
  return (
    steps.length > 0 &&
    hostScales.length > 0 &&
    edgeFrom.length === edgeTo.length &&
    edgeTo.every((to, edge) => edgeFrom[edge]! < to && to < nodes && to >= (edgeTo[edge - 1] ?? 0)) &&
    steps.every(({ hostNode, endNode }) => hostNode < nodes && endNode < nodes) &&
    calls.every(
      ({ label, step, arrivalNode, endNode }) =>
        label < labels.length && step < steps.length && arrivalNode < endNode && endNode < nodes,
    ) &&
    variants.every(({ edgesUs }) => edgesUs.length === hostScales.length && edgesUs.every(fitsEdges))
  );
}

export const skeletonSchema = skeletonShape
  .refine(holdsTogether, 'its nodes, edges and calls do not fit each other')
  .describe("A rank's last steps, reduced to the time between its collectives. The replay of a job is made of these.");

export const jobPartsSchema = z
  .object({
    stepUs: z.number().describe('Without the profiler, where that is known or estimated.'),
    ownUs: z.number().describe('What the average rank would take with nobody to talk to.'),
    transferUs: z.number(),
    waitingUs: z.number().describe('For a slower rank.'),
    bubbleUs: z.number().describe('Filling and draining a pipeline, even if its stages were equal.'),
  })
  .describe("What the job's step is made of, by replays without each part. They add up to it.");

export const jobPathSchema = z
  .object({
    ranks: z.array(z.object({ rank: z.number(), onPathUs: z.number() })).describe('The most time first.'),
    transferUs: z.number(),
    crossingsPerStep: z.number().describe('How often it passes from one rank to another.'),
  })
  .describe("The chain of work, across all ranks, that sets the length of the job's step.");

export const jobTimelineSchema = z
  .object({
    durationUs: z.number(),
    steps: z.array(z.object({ name: z.string(), startUs: z.number() })),
    names: z.array(z.string()),
    lanes: z.array(
      z.object({
        rank: z.number(),
        busyUs: z.array(z.number()).describe('The start and the end of each stretch of compute.'),
        calls: z
          .array(
            z.object({
              name: index.describe('Into names.'),
              startUs: z.number(),
              waitUs: z.number().describe('From its start, until the last rank came. The rest is transfer.'),
              endUs: z.number(),
              waitedFor: z.number().nullable(),
            }),
          )
          .describe('Of many, the longest.'),
      }),
    ),
  })
  .describe("The last steps of all ranks as they were recorded, on one clock that their collectives' ends give.");
