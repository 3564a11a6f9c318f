import { Command } from '@commander-js/extra-typings';
import { InputError } from '../core/input-error.ts';
import { loadGpu } from '../node/user-files.ts';
import { type Offer, parseBatches, parseOffers } from '../predict/request.ts';
import { predictionMarkdown } from '../report/markdown.ts';
import { predictionText } from '../report/prediction-text.ts';
import { asArgument, jsonOption, timeUs, wholeNumber } from './arguments.ts';
import { csvOption, htmlOption, markdownOption, writeExports } from './exports.ts';
import { printResult } from './output.ts';
import { pageWith } from './page.ts';
import { readProfiles, shapesFromOption } from './reading.ts';

export const predictCommand = new Command('predict')
  .description('say what a recorded step takes on another card or at another batch size, and whether it fits')
  .argument('<traces...>', "a trace, or the traces or the folder of a job's ranks; - is standard input")
  .option(
    '--on <cards>',
    'cards from `warpsight gpus` or JSON files, each with its price for an hour if you like: h200=3.59,b200',
    (text, earlier: Offer<string>[] | undefined) => [...(earlier ?? []), ...asArgument(parseOffers)(text)],
  )
  .option(
    '--batch <from:to>',
    'the recorded batch size and one or more new ones: 32:64 or 32:16,64',
    asArgument(parseBatches),
  )
  .option(
    '--step-time <time>',
    "the recorded step without the profiler, such as 190ms, which tells the host's speed",
    timeUs,
  )
  .option('--gpu <id>', 'the card that the trace was recorded on, where it does not say')
  .option('--device <index>', 'which GPU of the trace (default: the busiest)', wholeNumber)
  .option('--step-name <start>', 'how the names of the ranges that mark steps begin')
  .addOption(shapesFromOption())
  .addOption(htmlOption())
  .addOption(markdownOption())
  .addOption(csvOption())
  .addOption(jsonOption())
  .action(async (paths, options) => {
    const { on = [], batch: batches, device, stepName, shapesFrom } = options;
    if (on.length === 0 && !batches) throw new InputError('say what to predict: --on GPU, --batch FROM:TO, or both');
    const gpu = options.gpu === undefined ? undefined : await loadGpu(options.gpu);
    const cards = await Promise.all(on.map(async (offer) => ({ ...offer, gpu: await loadGpu(offer.gpu) })));
    const { files, ...analysis } = await readProfiles(
      paths,
      { gpu, device, stepTimeUs: options.stepTime, stepName, shapesFrom, predict: { cards, batches } },
      options,
    );
    const [predictions, { label }] = [analysis.predictions!, analysis];
    const mayPrint = await writeExports(options, [...files, options.gpu ?? '', ...on.map((offer) => offer.gpu)], {
      html: () => pageWith({ analyses: [analysis] }),
      markdown: () => predictionMarkdown(predictions, label),
      csv: async () => (await import('../report/spreadsheet.ts')).predictionCsv(predictions),
    });
    if (!mayPrint) return;
    // A script that asks for one prediction finds it at the top.
    const result = { ...(predictions.predicted.length === 1 && predictions.predicted[0]), ...predictions };
    printResult(result, options.json, (_, screen) => predictionText(predictions, label, screen));
  });
