// What passes between warpsight and python/probe in the script's process: one plan in, and JSON files out, in a folder
// that serves as a mailbox. `status-RANK` says how far a rank is, `result-RANK` ends its run, and `exit-PID` comes from
// a process that ended by itself.
import { z } from 'zod';
import { QUANTITIES } from '../result/optimization.ts';

const scheduleSchema = z.object({
  warm: z.number(),
  lead: z.number(),
  timed: z.number(),
  host: z.number(),
  profiled: z.number(),
});
/** How many steps each stage of a run takes. `lead` steps go untimed just before the timed ones. */
export type Schedule = z.output<typeof scheduleSchema>;

export const STEP_SOURCES = ['auto', 'optimizer', 'calls'] as const;

export interface Plan {
  readonly steps: (typeof STEP_SOURCES)[number];
  /** What an earlier run found of the script's loop. */
  readonly known: Partial<Pick<Measured, 'source' | 'model' | 'trains'>> | null;
  /** Null leaves the choice to the run. */
  readonly schedule: Schedule | null;
  /** A light trace has no Python stacks. */
  readonly trace: 'full' | 'light' | null;
  /** The folder for traces. */
  readonly traces: string;
  /** Profiles the captures of CUDA graphs, and times nothing. */
  readonly captures: boolean;
  /** Seeds the run, so that it makes the same batches as another. */
  readonly compare: boolean;
  /** A Python file to import first. */
  readonly changes: string | null;
  /**
   * What to compare with the script's own code, after the timing: the `numbers`, or how they vary with dropout's `draws`.
   * `numbers-only` turns dropout off, and times nothing. So do `unedited`, which leaves a few steps' numbers among the
   * traces, and `edited`, which compares its own with those in the folder `reference`.
   */
  readonly check: 'numbers' | 'draws' | 'numbers-only' | 'unedited' | 'edited' | null;
  readonly reference?: string;
  /** Times nothing until a file `go` lies in the mailbox. */
  readonly gated: boolean;
  readonly needsGpu: boolean;
}

const functionSchema = z.object({ file: z.string(), name: z.string() }).nullable();

const factsSchema = z.object({
  models: z.array(z.object({ name: z.string(), withGradients: z.boolean(), training: z.boolean() })),
  forwardFunction: functionSchema.describe("The script's outermost function around the models and no backward pass."),
  stepFunction: functionSchema.describe('The same with the backward pass.'),
  keepsCopies: z
    .boolean()
    .describe("Whether the script's code around the models copies a result to the host for later."),
  blocks: z.array(z.object({ name: z.string(), count: z.number() })).describe('The classes that the models repeat.'),
  hasOddVocabulary: z.boolean(),
  hasPlainOptimizer: z.boolean().describe('Adam, AdamW or SGD, not fused.'),
  isRecurrent: z.boolean(),
  isSharded: z.boolean(),
  isCompiled: z.boolean(),
  drawsRandomly: z.boolean().describe('Whether the models do, as for dropout.'),
  generates: z.boolean().describe("Whether a model with Transformers' generate is called with a cache of keys."),
  takesMask: z.boolean().describe('Whether a model is told which of its tokens are padding.'),
  shapesVary: z.boolean(),
  hasLoader: z.boolean(),
  loadingShare: z.number().describe("Of the step, for loading batches in the script's own process."),
});

const error = z.number().nullable();

/** Relative errors. Each is null where it is not known, or the two differ in size or in being finite. */
const errorsSchema = z.object({
  quantity: z.enum(QUANTITIES),
  fromPlain: error.describe("Of the changed code, from the script's own."),
  fromExact: error.describe("Of the changed code, from the script's own in higher precision."),
  ownError: error.describe("Of the script's own code, from that."),
  roundingError: error.describe('Of that with only its weights rounded, as far as the changes round them.'),
  timesOwnError: z.number().nullable().describe('A limit that the change sets for itself.'),
  subject: z.string().nullish().describe('For an edit, where they are, as in "in Decoder".'),
});
export type Errors = z.output<typeof errorsSchema>;

/** What the check of a user's edit found beside the errors. */
const editSchema = z.object({
  differences: z.array(z.string()).describe('What the edit surely changes, such as a setting of the optimiser.'),
  obstacles: z.array(z.string()).describe('Why something that the verdict needs could not be compared.'),
  unchecked: z.array(z.string()).describe('What the check cannot see in this script.'),
});

const changeStateSchema = z.object({
  kind: z.string(),
  isUsed: z.boolean(),
  isChecked: z.boolean(),
  hasFailed: z
    .boolean()
    .describe('A call raised an error with this change among those around it, and none was found to be the cause.'),
  reason: z.string().nullable().describe("Why it gave way to the script's own code."),
});
export type ChangeState = z.output<typeof changeStateSchema>;

const measuredSchema = z.object({
  source: z.enum(['optimizer', 'calls', 'replays']),
  model: z.string().nullable().describe('The class whose calls are the steps.'),
  trains: z.boolean(),
  schedule: scheduleSchema,
  stepsUs: z.array(z.number()),
  compilingSteps: z.array(z.number()).describe('Indexes of the timed steps that compiled or captured.'),
  pausingSteps: z.array(z.number()).describe('Of those that saved a checkpoint or evaluated.'),
  pausesRepeat: z.boolean(),
  hostUs: z.number().nullable(),
  warmingUs: z.number().describe("From the model's first call to the end of the warm steps."),
  peakBytes: z.number().nullable(),
  captures: z.number(),
  card: z.object({ name: z.string(), memoryBytes: z.number(), computeCapability: z.string() }).nullable(),
  facts: factsSchema,
  changes: z.array(changeStateSchema),
  errors: z.array(errorsSchema),
  edit: editSchema.optional(),
  ranks: z.number(),
  ranksHere: z.number(),
});
export type Measured = z.output<typeof measuredSchema>;

export const resultSchema = z.union([
  z.object({
    failure: z.enum(['no-gpu', 'gpu-unused', 'recompiles', 'trains-later', 'too-old', 'incomparable']),
    cause: z.string().optional(),
  }),
  measuredSchema,
]);

export const statusSchema = z.object({
  stage: z.enum(['warming', 'waiting', 'timing', 'profiling', 'checking', 'looking']),
  steps: z.number(),
});
export type Status = z.output<typeof statusSchema>;

export const exitSchema = z.object({
  python: z.string(),
  hasTorch: z.boolean(),
  hasGpu: z.boolean(),
  steps: z.number(),
  calls: z.number(),
});
export type Exit = z.output<typeof exitSchema>;
