// Ctrl-C ends the process at once, as by default. Only work that would leave a file behind holds it off.
import { setImmediate } from 'node:timers/promises';

const SIGNALS = ['SIGINT', 'SIGTERM'] as const;

export async function uninterrupted<Result>(work: () => Result | Promise<Result>): Promise<Result> {
  let received: NodeJS.Signals | undefined;
  const hold = (signal: NodeJS.Signals): void => {
    received = signal;
  };
  // A program that handles a signal itself keeps it.
  const held = SIGNALS.filter((signal) => process.listenerCount(signal) === 0);
  for (const signal of held) process.on(signal, hold);
  try {
    return await work();
  } finally {
    // A signal that came during blocking work is heard only in the loop's next turn.
    await setImmediate();
    await setImmediate();
    for (const signal of held) process.off(signal, hold);
    if (received) process.kill(process.pid, received);
  }
}
