import { Command } from '@commander-js/extra-typings';
import { counted } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import { jsonOption } from './arguments.ts';
import { accuracyText } from './bench-text.ts';
import { FAILED, printResult } from './output.ts';
import { deviceOption } from './product-options.ts';
import { showProgress } from './progress.ts';

export const gemmCheckCommand = new Command('check')
  .description('check every kernel against fp64, in each type and layout, at awkward sizes; needs a GPU')
  .argument('[families...]', 'only these, such as layer or pipelined')
  .addOption(deviceOption())
  .addOption(jsonOption())
  .action(async (families, { device, json }) => {
    const { withRunner, checkCases, runCases, isRight } = await import('../kernels/index.ts');
    const results = withRunner(device, (runner) => {
      const all = checkCases(runner.gpu);
      const unknown = families.find((family) => !all.some(({ config }) => config.family === family));
      if (unknown) throw new InputError(`this card has no kernel family "${unknown}"`);
      const cases = all.filter(({ config }) => families.length === 0 || families.includes(config.family));
      return Array.from(runCases(runner, cases), (result, index) => {
        showProgress(`Checked ${index + 1} of ${cases.length}`);
        return result;
      });
    });
    const wrong = results.filter((result) => !isRight(result));
    printResult(results, json, () => [
      ...wrong.map((result) => `${result.product}, ${result.config}: ${accuracyText(result)}`),
      `${counted(results.length, 'case')}, ${wrong.length} wrong.`,
    ]);
    if (wrong.length > 0) process.exitCode = FAILED;
  });
