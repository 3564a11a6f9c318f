import { availableParallelism } from 'node:os';
import { clamp } from '../../core/numbers.ts';
import { actionLead, type Change, needsGpu, type Subject, UNPRICED } from './change.ts';

const MOST_WORKERS = 8;
const LEAST_LOADING_SHARE = 0.05;
const workers = ({ ranksHere }: Subject): number =>
  clamp(Math.floor(availableParallelism() / ranksHere) - 1, 2, MOST_WORKERS);
const needsLoader = ({ facts }: Subject): string | null => (facts.hasLoader ? null : 'the script has no DataLoader');

export const loaderWorkers: Change = {
  kind: 'loader-workers',
  title: (subject) => `loader workers (${workers(subject)})`,
  python: { module: 'loader_workers', make: (subject) => `LoaderWorkers(${workers(subject)})` },
  byHand: (subject) => [`num_workers=${workers(subject)}  # in the DataLoader, if its data set keeps no state`],
  lead: (evidence) =>
    actionLead(evidence, 'loader-workers') ?? (evidence.facts.loadingShare >= LEAST_LOADING_SHARE ? UNPRICED : null),
  obstacle: needsLoader,
  isOutsideModels: true,
};

export const pinMemory: Change = {
  kind: 'pin-memory',
  title: () => 'pinned memory',
  python: { module: 'pin_memory', make: () => 'PinMemory()' },
  byHand: () => ['pin_memory=True  # in the DataLoader'],
  lead: (evidence) => actionLead(evidence, 'pin-memory'),
  obstacle: (subject) => needsLoader(subject) ?? needsGpu(subject),
  isOutsideModels: true,
};

export const deferCopies: Change = {
  kind: 'defer-copies',
  title: () => 'no wait for results',
  python: { module: 'defer_copies', make: () => 'DeferCopies()' },
  byHand: () => ['results.append(x)  # in place of x.cpu(); copy them all at once, after the loop'],
  // The wait costs little until the other changes have made the step short.
  lead: ({ facts, trains, card }) => (card && facts.keepsCopies && !trains && !facts.generates ? UNPRICED : null),
  obstacle: needsGpu,
  settles: () => ['remove-sync'],
  isOutsideModels: true,
};
