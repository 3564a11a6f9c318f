// The lines that capture a step as a graph. The plain ones fail on an Adam step, under DDP and in generate().

import { unique } from '../../../core/collections.ts';
import { counted, listed } from '../../../core/format.ts';
import { largest, roundUp } from '../../../core/numbers.ts';
import { type Flag, flagText, SERVER_FLAGS, versionNote } from '../../../recognize/server-flags.ts';
import type { Server } from '../../../recognize/setup.ts';
import { countPerStep, type HostCall, taggedSpans } from '../../replay/workload.ts';
import { type Audience, type FixContext, isAmd, type Recipe } from '../fix.ts';
import { goesToHost, isPageable, outermostOpOf } from '../patterns/copies.ts';
import {
  decodesWithGrowingCache,
  hasSparseGradients,
  optimizerOf,
  serverStepsOf,
  shapesVary,
  ungraphedSteps,
} from '../patterns/step-style.ts';

const STATIC_CACHE: Recipe = {
  code: [
    'model.generation_config.cache_implementation = "static"  # in Transformers; else preallocate the KV cache',
    'model.forward = torch.compile(model.forward, mode="reduce-overhead", fullgraph=True)  # a graph for each token',
  ],
  catch: 'A KV cache that grows cannot be captured, and a static one attends over its whole length.',
};

const BEFORE_DDP = 'os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"  # before init_process_group';

/** What lets each optimiser step, and read its learning rate, on the GPU. */
const CAPTURABLE: ReadonlyMap<string | null, string> = new Map([
  ['Adam', 'fused=True, capturable=True'],
  ['AdamW', 'fused=True, capturable=True'],
  ['SGD', 'fused=True'],
  ...['NAdam', 'RAdam', 'Adamax', 'Adadelta', 'RMSprop', 'Rprop', 'ASGD'].map(
    (name) => [name, 'capturable=True'] as const,
  ),
]);

const MOST_PLACES = 3;
/** So many different functions, or ops, in a step show that it runs one op at a time. */
const FEWEST_EAGER_CALLS = 8;

/** What a capture refuses, each with where it is. Empty where the trace shows nothing. */
function mustGoFirst(blockers: readonly HostCall[][], { trace }: FixContext): string {
  const splits = Math.round(countPerStep(blockers.map((calls) => calls[0]!)));
  if (splits === 0) return '';
  const placeOf = (call: HostCall): string => {
    const op = outermostOpOf(call, trace);
    return [trace.hostName(op), trace.sourceOf(op) ?? []].flat().join(' at ');
  };
  const calls = blockers.flat();
  const copies = unique(
    calls.filter(({ launched }) => launched.some((item) => isPageable(item) && !goesToHost(item))).map(placeOf),
  );
  const waits = unique(calls.map(placeOf)).filter((place) => !copies.includes(place));
  const parts = [
    ...(copies.length > 0
      ? [`copies from pageable memory in ${listed(copies.slice(0, MOST_PLACES))} (make those tensors once, on the GPU)`]
      : []),
    ...(waits.length > 0 ? [`waits for the GPU in ${listed(waits.slice(0, MOST_PLACES))}`] : []),
  ];
  return `A capture fails on these, so they must go first: ${parts.join('; ')}. Left in, they split the step into ${counted(splits + 1, 'graph')}. `;
}

function captureByHand(first: string, context: FixContext): Recipe {
  const optimizer = optimizerOf(context);
  const settings = hasSparseGradients(context) ? undefined : CAPTURABLE.get(optimizer);
  const isDdp = context.trace.setup.parallelism === 'ddp';
  const communicates = isDdp || context.work.some(({ group }) => group?.isCommunication);
  return {
    code: [
      ...(first ? ['# first mend what the catch names'] : []),
      ...(isDdp ? [BEFORE_DDP] : []),
      'side = torch.cuda.Stream(); side.wait_stream(torch.cuda.current_stream())',
      ...(isDdp ? ['with torch.cuda.stream(side): model = DistributedDataParallel(...)'] : []),
      ...(settings
        ? [`optimizer = torch.optim.${optimizer}(..., lr=torch.tensor(lr, device="cuda"), ${settings})`]
        : []),
      `with torch.cuda.stream(side): [step(next(batches)) for _ in range(${isDdp ? 11 : 3})]  # warm up on real steps`,
      'torch.cuda.current_stream().wait_stream(side); graph, static_batch = torch.cuda.CUDAGraph(), batch.clone()',
      `with torch.cuda.graph(graph): out = step(static_batch)${settings ? '  # from zero_grad() to optimizer.step()' : ''}`,
      'static_batch.copy_(next(batches)); graph.replay()  # each step; it overwrites out',
    ],
    catch:
      `${first}Shapes, branches and Python numbers are frozen as captured` +
      (settings
        ? ', hence the tensor for the learning rate. Step the scheduler outside. load_state_dict resets these options to those of the checkpoint, so set them there too.'
        : optimizer
          ? ', the learning rate too, so keep this optimiser outside the graph.'
          : '.') +
      (communicates ? ' Every rank must capture and replay alike.' : ''),
  };
}

/** A server runs a step outside graphs where they are turned off, or where the step is larger than any captured. */
function serverRecipes(context: FixContext): Record<Server, Recipe> {
  const ungraphed = ungraphedSteps(context);
  const marks = serverStepsOf(context).flatMap((mark, step) => (mark && ungraphed.has(step) ? mark : []));
  const tokens = largest([0, ...marks.map((mark) => mark.tokens ?? mark.requests)]);
  const mayBeOff = ungraphed.size === context.steps.length;
  const recipe = (off: string, ...flags: string[]): Recipe => ({
    title: `Run the model in ${isAmd(context) ? 'HIP' : 'CUDA'} graphs`,
    code: [...(mayBeOff ? [`# start the server without ${off}, if it has that`] : []), ...flags],
    catch:
      'Graphs take start-up time, and memory from the KV cache. Sampling, and attention over prompts, stay outside them, so their launches remain.',
  });
  const size = (flag: Flag): string[] =>
    tokens > 0
      ? [
          `${flag.name} ${roundUp(tokens, 16)}  # ${['if yours is lower', versionNote(flag)].filter(Boolean).join('; ')}`,
        ]
      : [];
  const { vllm, sglang } = SERVER_FLAGS;
  const prefills = marks.some(({ kind }) => kind === 'prefill' || kind === 'mixed');
  return {
    vllm: recipe(flagText(vllm.noCompilerOrGraphs), ...size(vllm.graphSize)),
    sglang: recipe(
      flagText(sglang.noGraphs),
      ...(prefills ? [`${sglang.prefillGraphs.name}  # ${versionNote(sglang.prefillGraphs)}`] : size(sglang.graphSize)),
    ),
  };
}

export function graphRecipes(
  blockers: readonly HostCall[][],
  context: FixContext,
): Partial<Record<Audience, Recipe | null>> {
  // FSDP frees and allocates its gathered parameters in every step, and has no setting for a capture.
  const { parallelism } = context.trace.setup;
  if (parallelism === 'fsdp1' || parallelism === 'fsdp2') return {};
  const varies = shapesVary(context)
    ? 'Shapes vary from step to step here, so pad them to one or a few sizes first. '
    : '';
  const compiled = (line: string): Recipe => ({
    code: [line],
    catch: `${varies}This compiles the model and captures only its forward and backward passes, so the rest of the step's launches stay. Each new shape is captured again.`,
  });
  const wholeCall = (line: string): Recipe => ({
    title: 'Launch the whole step with one call',
    code: [line],
    catch: 'A new shape compiles again, and Python side effects run only once.',
  });
  const jitted = unique(taggedSpans(context, 'callsJitted').map(({ row }) => context.trace.hostName(row)));
  const api = isAmd(context) ? 'hip' : 'cuda';
  return {
    pytorch: decodesWithGrowingCache(context)
      ? STATIC_CACHE
      : captureByHand(varies + mustGoFirst(blockers, context), context),
    transformers: compiled('args = TrainingArguments(..., torch_compile=True, torch_compile_mode="reduce-overhead")'),
    lightning: compiled('trainer.fit(torch.compile(model, mode="reduce-overhead"), ...)'),
    ...serverRecipes(context),
    // A function that is jitted already gains nothing from being jitted again.
    jax: jitted.length >= FEWEST_EAGER_CALLS ? wholeCall('step = jax.jit(step)') : null,
    tensorflow:
      countPerStep(taggedSpans(context, 'executesEagerly')) >= FEWEST_EAGER_CALLS
        ? wholeCall('step = tf.function(step, jit_compile=True)')
        : null,
    native: {
      code: [
        `${api}StreamBeginCapture(stream, ${api}StreamCaptureModeGlobal); step(stream); ${api}StreamEndCapture(stream, &graph);`,
        `${api}GraphInstantiateWithFlags(&runnable, graph, 0); ${api}GraphLaunch(runnable, stream);  // the launch, each step`,
      ],
      catch: `${mustGoFirst(blockers, context)}Arguments and addresses must not change, and nothing inside may wait for the GPU.`,
    },
  };
}
