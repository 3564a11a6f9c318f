// The brief form of a report. Like report-schema.ts, it is loaded only to print the JSON Schema.
import { z } from 'zod';
import { findingSchema, kernelSchema, rangeSchema, savingsSchema, stepTimesSchema } from './report-schema.ts';

const figure = z.number().nullable();
const { fix, title, perSample, action, evidence, code, catch: itsCatch } = findingSchema.shape;
const { bottleneck, launchesPerStep, perStepUs } = kernelSchema.shape;

export const briefKernelSchema = z.object({
  number: z.number().describe('What --kernel takes.'),
  name: z.string(),
  op: z.string().nullable().describe('With its shapes.'),
  perStepUs,
  launchesPerStep,
  floorShare: figure.describe('Its floor over its time.'),
  bottleneck,
});

const briefFindingSchema = z.object({
  number: z.number().describe('What --finding takes.'),
  fix,
  title,
  stepSavingUs: rangeSchema
    .nullable()
    .describe('Without the profiler, where step.unprofiledUs or step.likelyUnprofiledUs is known.'),
  gpuSavingUs: savingsSchema.shape.gpuSavingUs,
  perSample,
  action,
  evidence,
  caveats: z.array(z.string()).describe('What qualifies the saving. Numbers in them are those of other findings.'),
  source: z.string().nullable(),
  code: code.optional().describe('Whole and with its catch, or left out for lack of room.'),
  catch: itsCatch.optional(),
});

export const briefSchema = z
  .object({
    schemaVersion: z.literal(1),
    generator: z.literal('warpsight'),
    form: z.literal('brief'),
    device: z.string().nullable(),
    ranks: figure.describe('How many were merged.'),
    step: z.object({
      count: z.number(),
      meanUs: figure,
      unprofiledUs: figure,
      likelyUnprofiledUs: figure,
      parts: stepTimesSchema.omit({ durationUs: true }).nullable().describe('Null without a timeline.'),
      classes: z
        .array(z.object({ name: z.string(), count: z.number(), meanUs: z.number() }))
        .describe('Where steps are not alike, those with the most time.'),
      modelFlopsUtilization: figure,
      peakAllocatedBytes: figure,
      floorCoverage: figure.describe('The share of compute time that has a floor.'),
    }),
    findings: z.array(briefFindingSchema),
    whyNoFindings: z.string().nullable(),
    combinedStepSavingUs: rangeSchema.nullable(),
    kernels: z.array(briefKernelSchema),
    notes: z.array(z.string()),
    leftOut: z.object({ findings: z.number(), kernels: z.number(), notes: z.number() }),
  })
  .meta({
    title: 'warpsight brief report',
    description:
      'Times are microseconds to four digits, shares run from 0 to 1, and null means not known. Text that ends in … was cut.',
  });

export type Brief = z.output<typeof briefSchema>;
export type BriefKernel = z.output<typeof briefKernelSchema>;
