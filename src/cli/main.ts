import { Command, CommanderError, type CommandUnknownOpts } from '@commander-js/extra-typings';
import manifest from '../../package.json' with { type: 'json' };
import { printable } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import { causeOf } from '../node/file-errors.ts';
import { analyzeCommand } from './analyze.ts';
import { loosenChoices } from './arguments.ts';
import { calibrateCommand } from './calibrate.ts';
import { diffCommand } from './diff.ts';
import { gemmBenchCommand } from './gemm-bench.ts';
import { gemmCheckCommand } from './gemm-check.ts';
import { gemmEmitCommand } from './gemm-emit.ts';
import { gemmLadderCommand } from './gemm-ladder.ts';
import { gemmPlanCommand } from './gemm-plan.ts';
import { gemmTableCommand } from './gemm-table.ts';
import { gemmTuneCommand } from './gemm-tune.ts';
import { gpusCommand } from './gpus.ts';
import { occupancyCommand } from './occupancy.ts';
import { optimizeCommand } from './optimize.ts';
import { predictCommand } from './predict.ts';
import { clearProgress } from './progress.ts';
import { proveCommand } from './prove.ts';
import { recordCommand } from './record.ts';
import { schemaCommand } from './schema.ts';
import { simulateCommand } from './simulate.ts';
import { uiCommand } from './ui.ts';

const BAD_INPUT = 2;

const program = new Command('warpsight')
  .description(manifest.description)
  .version(manifest.version)
  .addCommand(recordCommand)
  .addCommand(optimizeCommand)
  .addCommand(proveCommand)
  .addCommand(analyzeCommand)
  .addCommand(diffCommand)
  .addCommand(predictCommand)
  .addCommand(uiCommand)
  .addCommand(occupancyCommand)
  .addCommand(
    new Command('gemm')
      .description('matrix products')
      .addCommand(gemmPlanCommand)
      .addCommand(gemmLadderCommand)
      .addCommand(gemmBenchCommand)
      .addCommand(gemmTuneCommand)
      .addCommand(gemmEmitCommand)
      .addCommand(gemmTableCommand)
      .addCommand(gemmCheckCommand),
  )
  .addCommand(calibrateCommand)
  .addCommand(simulateCommand)
  .addCommand(gpusCommand)
  .addCommand(schemaCommand);

function prepare(command: CommandUnknownOpts): void {
  loosenChoices(command);
  command.exitOverride().commands.forEach(prepare);
}
prepare(program);

// A reader such as `head` may close the pipe early. Any other failure must not look like a failed gate.
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code === 'EPIPE') return;
  console.error(`warpsight: the output could not be written: ${causeOf(error)}`);
  process.exit(BAD_INPUT);
});

try {
  await program.parseAsync();
} catch (error) {
  clearProgress();
  if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : BAD_INPUT;
  else if (error instanceof InputError) {
    console.error(`warpsight: ${printable(error.message)}`);
    process.exitCode = BAD_INPUT;
  } else throw error;
}
