// What the commands use. They load it only when they run, so that the others start quickly.
export { NoGpuError } from '../cuda/library.ts';
export { benchConfigs } from './bench.ts';
export { calibrate } from './calibrate.ts';
export { emitFolder } from './emit/folder.ts';
export { ladder } from './ladder.ts';
export { isRight } from './operands.ts';
export { withRunner } from './runner.ts';
export { checkCases, runCases } from './self-check.ts';
export { GOALS, measureGoal } from './speed-table.ts';
export { tuneProducts } from './tune-products.ts';
export { configFor, tune } from './tuning.ts';
