// What a fused attention kernel takes. The constants are from cuDNN's and PyTorch's kernels on an H100.

import { roundUp } from '../core/numbers.ts';
import type { Gpu } from '../hardware/gpu.ts';
import { CALIBRATION } from './calibration.ts';
import type { AttentionShape } from './ops/attention.ts';
import { causalFrom, scoresIn } from './ops/attention-mask.ts';
import { ELEMENT_BYTES, type ElementType, isHalf } from './ops/tensor.ts';
import { peakTflops, streamingUs } from './roofline.ts';

const QUERY_TILE = 128;
const KEY_TILE = 64;

export interface AttentionCall extends AttentionShape {
  readonly type: ElementType;
  readonly dropout: boolean;
}

export function predictAttentionUs(gpu: Gpu, call: AttentionCall, backward: boolean): number {
  const { heads, queries, keys, keyDim, valueDim, causal, type, dropout } = call;
  const tflops = isHalf(type)
    ? CALIBRATION.attentionHalfEfficiency.value * peakTflops(gpu, type)
    : Math.max(
        CALIBRATION.attentionTf32Efficiency.value * peakTflops(gpu, 'tf32'),
        CALIBRATION.attentionFp32Efficiency.value * peakTflops(gpu, 'fp32'),
      );
  const productCycles = (2 * (keyDim + valueDim) * gpu.smCount * gpu.boostMhz) / (tflops * 1e6);
  const cycles =
    (productCycles + CALIBRATION.softmaxCycles.value) * (backward ? CALIBRATION.attentionBackwardRatio.value : 1) +
    (dropout ? CALIBRATION.dropoutCycles.value : 0);

  const keptScores = call.scores ?? (causal ? scoresIn(causalFrom('bottom-right'), queries, keys) : queries * keys);
  // The tiles that a mask's edge crosses are computed whole.
  const keysEach =
    roundUp(Math.min(keys, Math.floor(keptScores / queries) + KEY_TILE), KEY_TILE) +
    CALIBRATION.attentionTileKeys.value;
  // A few queries, as in decoding, get a kernel with small tiles.
  const scores = heads * roundUp(queries, queries > 16 ? QUERY_TILE : 16) * keysEach;
  const mathUs = streamingUs(gpu, 0) + (scores * cycles) / gpu.smCount / gpu.boostMhz;
  const bytesOf = (rows: number): number => heads * rows * ELEMENT_BYTES[type];
  const forwardBytes = (bytesOf(queries) + bytesOf(keys)) * (keyDim + valueDim);
  return backward
    ? Math.max(mathUs, streamingUs(gpu, 2 * forwardBytes)) +
        streamingUs(gpu, CALIBRATION.attentionHelperPasses.value * bytesOf(queries) * keyDim)
    : Math.max(mathUs, streamingUs(gpu, forwardBytes));
}
