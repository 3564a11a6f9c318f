import { Command } from '@commander-js/extra-typings';
import { listGpus } from '../hardware/lookup.ts';
import { loadGpu } from '../node/user-files.ts';
import { gpusText } from '../report/gpus-text.ts';
import { jsonOption } from './arguments.ts';
import { printResult } from './output.ts';

export const gpusCommand = new Command('gpus')
  .description('list the known cards and their peaks')
  .argument('[gpus...]', 'only these: ids, or JSON files that describe cards')
  .addOption(jsonOption())
  .action(async (names, options) =>
    printResult(names.length > 0 ? await Promise.all(names.map(loadGpu)) : listGpus(), options.json, gpusText),
  );
