import { cudaGraph } from './cuda-graph.ts';
import { enableTf32 } from './enable-tf32.ts';
import type { Fix } from './fix.ts';
import { fuseOptimizer } from './fuse-optimizer.ts';
import { padDimension } from './pad-dimension.ts';

export const FIXES: readonly Fix[] = [padDimension, enableTf32, fuseOptimizer, cudaGraph];
