import type { z } from 'zod';
import type * as job from './job-schema.ts';
import type * as model from './model-schema.ts';
import type * as path from './path-schema.ts';
import type * as schemas from './report-schema.ts';

export type Report = z.output<typeof schemas.reportSchema>;
export type Kernel = z.output<typeof schemas.kernelSchema>;
export type Finding = z.output<typeof schemas.findingSchema>;
export type Action = z.output<typeof schemas.actionSchema>;
export type Range = z.output<typeof schemas.rangeSchema>;
export type Savings = z.output<typeof schemas.savingsSchema>;
export type StepTimes = z.output<typeof schemas.stepTimesSchema>;
export type Phase = z.output<typeof model.phaseSchema>;
export type Module = z.output<typeof model.moduleSchema>;
export type Memory = z.output<typeof model.memorySchema>;
export type MemoryPart = Memory['atPeak'][number]['name'];
export type CriticalPath = z.output<typeof path.criticalPathSchema>;
export type PathPart = z.output<typeof path.pathPartSchema>;
export type StartUp = NonNullable<Report['steps']['startUp']>;
export type Collective = Report['collectives'][number];
export type CollectiveLabel = z.output<typeof job.collectiveLabelSchema>;
export type Skeleton = z.output<typeof job.skeletonSchema>;
export type Graphs = NonNullable<Report['graphs']>;
export type Serving = NonNullable<Report['serving']>;
export type ServingClass = Serving['classes'][number];
export type Job = NonNullable<Report['job']>;
export type Straggler = NonNullable<Job['straggler']>;
export type ModelView = Pick<Report, 'modules' | 'memory' | 'notRecorded' | 'criticalPath'>;
/** What a source's own kind of diagnosis gives. */
export type ReportBody = Pick<
  Report,
  | 'steps'
  | 'floors'
  | 'graphs'
  | 'serving'
  | 'findings'
  | 'heldBack'
  | 'combined'
  | 'kernels'
  | 'products'
  | 'transfers'
  | 'collectives'
  | 'skeleton'
  | 'warnings'
> &
  ModelView;
export type Bottleneck = Kernel['bottleneck'];
