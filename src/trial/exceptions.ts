// Finds, in what a script printed, the exception that ended it.
import { stripVTControlCharacters } from 'node:util';

/** What a launcher says when a worker has failed, and what the other ranks say when they lose it. */
const AFTERMATH =
  /ChildFailedError|CalledProcessError.*(launch|torchrun|python)|SignalException|Rendezvous\w*Error|DistNetworkError|(closed|reset) by peer|remote process exited|Broken pipe/;

export const linesOf = (output: string): string[] =>
  stripVTControlCharacters(output)
    .split('\n')
    // A progress bar draws over its own line.
    .map((line) => line.trimEnd().split('\r').at(-1)!)
    .filter(Boolean);

const exceptionsIn = (output: string): string[] =>
  linesOf(output).flatMap(
    (line) => /^(?:\[rank\d+\]: )?((?:\w+\.)*\w*(?:Error|Exception|Failed|Unsupported)(?::.*)?)$/.exec(line)?.[1] ?? [],
  );

/** The last that is not just the result of another rank's failure. */
export const ownExceptionIn = (output: string): string | undefined =>
  exceptionsIn(output).findLast((line) => !AFTERMATH.test(line));

/** torchrun's summary is all that is left of a rank that a signal ended. */
function signalledRankIn(output: string): string | undefined {
  const [, rank, signal] = /Root Cause.*?rank\s*: (\d+).*?Signal \d+ \((\w+)\)/s.exec(output) ?? [];
  return signal && `rank ${rank} was ended by ${signal}`;
}

export const exceptionIn = (output: string): string | undefined =>
  ownExceptionIn(output) ??
  signalledRankIn(output) ??
  exceptionsIn(output).findLast((line) => !line.includes('ChildFailedError'));
