// A thread that turns one trace after another into its report.
import { parentPort, workerData } from 'node:worker_threads';
import { InputError } from '../core/input-error.ts';
import { analyzeInputs } from '../diagnose/analyze.ts';
import { aboutFile } from './file-errors.ts';
import type { RankReply } from './rank-pool.ts';
import { readFileInput } from './read-file.ts';

parentPort!.on('message', async (path: string) => {
  const reply = (message: RankReply): void => parentPort!.postMessage(message);
  try {
    const input = await readFileInput(path, (share) => reply({ share }));
    reply({ report: await aboutFile(path, async () => analyzeInputs([input], workerData)) });
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    reply({ refusal: error.message });
  }
});
