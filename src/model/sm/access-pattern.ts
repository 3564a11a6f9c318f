// What one warp's strided access touches, from an aligned base.
import { BANK_BYTES, LINE_BYTES, SECTOR_BYTES, SHARED_BANKS } from '../../hardware/sm-timing.ts';

export interface AccessPattern {
  readonly lanes: number;
  readonly bytesPerLane: number;
  readonly strideBytes: number;
}

function unitsTouched({ lanes, bytesPerLane, strideBytes }: AccessPattern, unitBytes: number): Set<number> {
  const units = new Set<number>();
  for (let lane = 0; lane < lanes; lane++)
    for (let byte = 0; byte < bytesPerLane; byte += unitBytes)
      units.add(Math.floor((lane * strideBytes + byte) / unitBytes));
  return units;
}

export const sectorsTouched = (pattern: AccessPattern): number => unitsTouched(pattern, SECTOR_BYTES).size;
export const linesTouched = (pattern: AccessPattern): number => unitsTouched(pattern, LINE_BYTES).size;

export const distinctBytes = ({ lanes, bytesPerLane, strideBytes }: AccessPattern): number =>
  strideBytes === 0 ? bytesPerLane : lanes * bytesPerLane;

/** A bank gives one word a pass, to any number of lanes, so the fullest bank sets the count. */
export function bankPasses(pattern: AccessPattern): number {
  const wordsInBank = new Array<number>(SHARED_BANKS).fill(0);
  for (const word of unitsTouched(pattern, BANK_BYTES)) wordsInBank[word % SHARED_BANKS]!++;
  return Math.max(...wordsInBank);
}
