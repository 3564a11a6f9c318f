// Each elementwise op, norm or loss is a pass over memory. A compiler makes one pass of each run of them.

import { maxBy, unique } from '../../../core/collections.ts';
import { counted, duration } from '../../../core/format.ts';
import { sumBy } from '../../../core/numbers.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import { predictGemmUs } from '../../../model/gemm/predict.ts';
import { withAlignedRows } from '../../../model/gemm/problem.ts';
import { streamingUs } from '../../../model/roofline.ts';
import { SERVER_FLAGS } from '../../../recognize/server-flags.ts';
import type { Report } from '../../../result/report.ts';
import { Change } from '../../replay/change.ts';
import { gpuUsOf, gpuUsPerStep, isWithin, type OpRun, workOf } from '../../replay/workload.ts';
import { type Fix, type Found, isAmd, perStep, type Recipe, roundedCount, shareOfGpu } from '../fix.ts';
import { compileHost } from '../patterns/compiled-host.ts';
import { expertLoops } from '../patterns/expert-loops.ts';
import { fusedTraffic, fusibleRuns } from '../patterns/fusible-runs.ts';
import {
  avoidableConversions,
  channelsLastDepthwiseUs,
  compilerChangesLayout,
  runsPlainDepthwise,
} from '../patterns/image-layout.ts';
import { type GemmCall, misalignedProducts, workOfProducts } from '../patterns/products.ts';
import { compilableScatters, type Scatter } from '../patterns/scatters.ts';
import { isEager, isTraining, shapesVary } from '../patterns/step-style.ts';

/** An atomic add reads each row, and reads and writes the row that it is added to. */
const SCATTER_PASSES = 3;
const COMPILED_SHARE = 0.3;
const NEW_COMPILED_SHARE = 0.02;
const MOST_NAMED = 5;

const hasShapes = (run: readonly OpRun[]): boolean =>
  gpuUsOf(workOf(run.filter(({ cost }) => cost))) >= 0.9 * gpuUsOf(workOf(run));

function fused(gpu: Gpu, run: readonly OpRun[]): { us: number; kernels: number } {
  if (!hasShapes(run)) {
    const longestUs = run.reduce((most, { work }) => Math.max(most, gpuUsOf(work)), 0);
    return {
      us: longestUs + CALIBRATION.unsizedFusionRemainder.value * (gpuUsOf(workOf(run)) - longestUs),
      kernels: Math.ceil(run.length / 6),
    };
  }
  const { bytes, kernels } = fusedTraffic(run);
  const reduces = run.some(({ cost }) => cost && cost.kind !== 'elementwise' && cost.kind !== 'copy');
  return {
    us:
      streamingUs(gpu, bytes / (reduces ? CALIBRATION.compiledReductionEfficiency.value : 1)) +
      (kernels - 1) * streamingUs(gpu, 0),
    kernels,
  };
}

const compiledShare = ({ steps: { kernelUsByKind } }: Report): number =>
  (kernelUsByKind.find(({ kind }) => kind === 'compiled')?.perStepUs ?? 0) /
  sumBy(kernelUsByKind, ({ perStepUs }) => perStepUs);

interface Facts extends Found {
  readonly runs: readonly (readonly OpRun[])[];
  readonly scatters: readonly Scatter[];
  readonly misaligned: readonly GemmCall[];
  /** Whether the compiler turns images channels-last. */
  readonly changesLayout: boolean;
  readonly sized: boolean;
  readonly shapesVary: boolean;
  /** Whether the model is compiled already, so that these ops lie outside it. */
  readonly isCompiled: boolean;
}

export const fuseElementwise: Fix<Facts> = {
  id: 'fuse-elementwise',
  detect(context) {
    // A loop over experts cannot be compiled whole.
    const loops = expertLoops(context);
    const inLoops = new Set(loops.flatMap(({ forward, backward }) => [...forward, ...backward]));
    const scatters = compilableScatters(context).filter(({ ops }) => !inLoops.has(ops[0]!));
    const scattering = scatters.flatMap(({ ops }) => ops);
    const isCompiled =
      shareOfGpu(workOf(context.ops.filter((op) => isWithin(op, 'compiledRegion'))), context) >= COMPILED_SHARE;
    // Around a compiled model, plain copies fill its inputs, and no compiler removes them.
    const runs = fusibleRuns(context.ops, new Set([...inLoops, ...scattering])).filter(
      (run) => !isCompiled || run.some(({ cost }) => cost?.kind !== 'copy'),
    );
    if (runs.length + scatters.length === 0) return null;
    return {
      runs,
      scatters,
      touched: workOf([...runs.flat(), ...scattering]),
      isCompiled,
      misaligned: isCompiled || isAmd(context) ? [] : misalignedProducts(context),
      changesLayout: !isCompiled && !isAmd(context) && compilerChangesLayout(context),
      sized: hasShapes(runs.flat()),
      shapesVary: loops.length === 0 && shapesVary(context),
    };
  },
  change({ runs, scatters, misaligned, changesLayout, isCompiled }, context) {
    const { gpu } = context;
    if (!gpu) return null;
    const change = new Change();
    if (changesLayout) {
      change.remove(avoidableConversions(context));
      for (const op of context.ops)
        if (op.cost && runsPlainDepthwise(op)) change.retime(op.work, channelsLastDepthwiseUs(gpu, op, op.cost));
    }
    for (const { ops, bytes } of scatters) change.fuse(workOf(ops), streamingUs(gpu, SCATTER_PASSES * bytes));
    for (const { op, gemm } of misaligned)
      change.retime(
        op.work,
        predictGemmUs(gpu, withAlignedRows(gemm)) + streamingUs(gpu, CALIBRATION.paddingPasses.value * op.cost!.bytes),
      );
    const launchesLeft = new Map<OpRun, number>();
    for (const run of runs) {
      const { us, kernels } = fused(gpu, run);
      change.fuse(workOf(run), us);
      for (const op of run) launchesLeft.set(op, kernels / run.length);
    }
    return isCompiled ? change : compileHost(change, launchesLeft, context);
  },
  spreads: ({ runs, sized }) => ({
    newTimeSpread: sized ? (runs.every((run) => run.length === 2) ? 0.05 : 0.25) : 0.4,
    savingSpread: sized ? 0.08 : 0.2,
    hostSpread: 0.25,
  }),
  action: (facts) => (facts.isCompiled ? null : { kind: 'compile', dynamic: facts.shapesVary }),
  word({ runs, scatters, touched, misaligned, changesLayout, sized }, context) {
    const chains = [...runs, ...scatters.map(({ ops }) => ops)];
    const main = maxBy(chains, (run) => gpuUsOf(workOf(run)))!;
    const names = unique(main.map(({ call }) => call.name));
    return {
      title: 'Fuse elementwise ops, norms and losses with torch.compile',
      evidence:
        `${counted(roundedCount(chains.map((run) => run[0]!)), 'run')} of memory-bound ops, each op a pass over memory: ${perStep(touched)}. ` +
        `The costliest run is ${names.slice(0, MOST_NAMED).join(' → ')}${names.length > MOST_NAMED ? ' and more' : ''}.` +
        (gpuUsOf(workOf(scatters.flatMap(({ ops }) => ops))) > 0.1 * gpuUsOf(touched)
          ? ` Of that, ${duration(gpuUsPerStep(workOf(scatters.flatMap(({ ops }) => ops))))} gathers rows and adds them up by index, which becomes one kernel with atomic adds in no fixed order.`
          : '') +
        (gpuUsOf(workOfProducts(misaligned)) > 0.1 * gpuUsOf(touched)
          ? ' The compiler also pads the misaligned products, which the saving includes.'
          : '') +
        (changesLayout && gpuUsOf(avoidableConversions(context)) > 0.1 * gpuUsOf(touched)
          ? ' The compiler also keeps images channels-last, which the saving includes.'
          : '') +
        (sized || !context.gpu ? '' : ' No shapes were recorded, so the saving is rough.'),
    };
  },
  recipes(facts, context) {
    const drops = facts.touched.some(({ op }) => op?.tags.has('dropout'));
    const dynamic = facts.shapesVary ? 'dynamic=True' : '';
    const compiles = facts.shapesVary
      ? 'The first step compiles for a minute or so. Shapes vary from step to step here, and kernels for any size are somewhat slower.'
      : 'The first step compiles for a minute or so, and so does a new shape.';
    const recipe = (code: string[], note = ''): Recipe => ({
      code,
      catch: `${compiles} Rounding differs slightly${drops ? ', and dropout draws other numbers' : ''}.${note}`,
    });
    if (facts.isCompiled)
      return {
        pytorch: recipe([`fn = torch.compile(fn)  # the function that holds these ops; the model is compiled already`]),
      };
    const loss = isTraining(context)
      ? [`loss_fn = torch.compile(loss_fn)  # and any other function outside the model with these ops`]
      : [];
    const whole = [`model.compile(${dynamic})  # in place, so a checkpoint keeps its keys`, ...loss];
    return {
      pytorch: recipe(whole),
      transformers: recipe(
        ['args = TrainingArguments(..., torch_compile=True)'],
        ' In fp32 it also turns tf32 on, unless you pass tf32=False.',
      ),
      lightning: recipe([
        `trainer.fit(torch.compile(model${dynamic && `, ${dynamic}`}), ...)  # compiles training_step`,
      ]),
      fsdp1: recipe(whole, ' FSDP must be built with use_orig_params=True.'),
      fsdp2: recipe([`for layer in layers: layer.compile(${dynamic})  # each block, before fully_shard`, ...loss]),
      // With its defaults vLLM compiles the model, and no flag reaches the ops that are left.
      vllm: isEager(context)
        ? recipe([`# start the server without ${SERVER_FLAGS.vllm.noCompilerOrGraphs.name}`])
        : null,
    };
  },
  // Ops can also be fused by hand, which only their times show.
  wasMade: (before, after) => (compiledShare(after) > compiledShare(before) + NEW_COMPILED_SHARE ? true : null),
};
