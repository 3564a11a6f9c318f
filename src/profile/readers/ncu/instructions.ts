// What the report file and the source page's CSV share: the metrics for each instruction, and the kinds of instruction.
import { whole } from '../../../core/format.ts';
import type { ProfileBuilder } from '../../builder.ts';
import type { InstructionCounts, Operation } from '../../kernel-code.ts';

const stalled = (reason: string): string => `smsp__pcsamp_warps_issue_stalled_${reason}`;

/** Each count's metric, and its heading on the source page. */
const INSTRUCTION_METRICS: Readonly<Record<keyof InstructionCounts, readonly [string, string]>> = {
  executed: ['inst_executed', 'Instructions Executed'],
  lanes: ['thread_inst_executed', 'Thread Instructions Executed'],
  sectors: ['memory_l2_theoretical_sectors_global', 'L2 Theoretical Sectors Global'],
  idealSectors: ['memory_l2_theoretical_sectors_global_ideal', 'L2 Theoretical Sectors Global Ideal'],
  localSectors: ['memory_l2_theoretical_sectors_local', 'L2 Theoretical Sectors Local'],
  wavefronts: ['memory_l1_wavefronts_shared', 'L1 Wavefronts Shared'],
  idealWavefronts: ['memory_l1_wavefronts_shared_ideal', 'L1 Wavefronts Shared Ideal'],
  samples: ['smsp__pcsamp_sample_count', '# Samples'],
  issuingSamples: [stalled('selected'), 'stall_selected'],
  readySamples: [stalled('not_selected'), 'stall_not_selected'],
  memorySamples: [stalled('long_scoreboard'), 'stall_long_sb'],
  barrierSamples: [stalled('barrier'), 'stall_barrier'],
  fenceSamples: [stalled('membar'), 'stall_membar'],
};

export const COUNT_BY_NAME: ReadonlyMap<string, keyof InstructionCounts> = new Map(
  Object.entries(INSTRUCTION_METRICS).flatMap(([count, names]) =>
    names.map((name) => [name, count as keyof InstructionCounts] as const),
  ),
);

/** A damaged count reads as none. */
export const plausibleCount = (value: number): number => (value >= 0 && value < 2 ** 60 ? value : 0);

/**
 * Each kind's mnemonics, and the low nine bits of its instructions. NVIDIA does not document those; they were read
 * from nvdisasm's output for sm_75 to sm_120, on which they agree.
 */
// biome-ignore format: a table
const OPERATIONS: readonly (readonly [Operation, RegExp, readonly number[]])[] = [
  ['load', /^LD(G|GSTS)?\b/, [0x180, 0x181, 0x1ae]],
  ['store', /^STG?\b/, [0x185, 0x186]],
  ['local', /^(LDL|STL)\b/, [0x183, 0x187]],
  ['atomic', /^(ATOM|RED)G?\b/, [0x18a, 0x18b, 0x18e, 0x1a2, 0x1a3, 0x1a6, 0x1a8, 0x1a9]],
  ['shared-atomic', /^ATOMS\b/, [0x18c, 0x18d]],
  ['fp64', /^D(MUL|ADD|SETP|FMA)\b/, [0x028, 0x029, 0x02a, 0x02b]],
  ['fp64-conversion', /^F2F\b.*F64/, [0x110]],
  ['special', /^MUFU\b/, [0x108]],
  ['multiply-high', /^IMAD\.HI\b/, [0x027]],
  ['call', /^CALL\.REL\b/, [0x144]],
  ['barrier', /^BAR\b/, [0x11d]],
  ['fence', /^MEMBAR\b/, [0x192]],
];

const BY_OPCODE = new Map(OPERATIONS.flatMap(([operation, , opcodes]) => opcodes.map((code) => [code, operation])));

export const operationOfOpcode = (firstWord: number): Operation => BY_OPCODE.get(firstWord & 0x1ff) ?? 'other';

export const operationOfMnemonic = (mnemonic: string): Operation =>
  OPERATIONS.find(([, pattern]) => pattern.test(mnemonic))?.[0] ?? 'other';

/** These bring a value from beyond the SM, which a later instruction waits for. */
export const isAwaited = (operation: Operation): boolean =>
  operation === 'load' || operation === 'local' || operation === 'atomic';

const MOST_INSTRUCTIONS = 1_000_000;
const MOST_LIKE_LAUNCHES = 4;

/** Decides which launches keep their instructions, since a report of thousands holds the same ones over and over. */
export class InstructionBudget {
  private readonly launchesByKey = new Map<string, number>();
  private left = MOST_INSTRUCTIONS;

  /** `key` is the same for launches that are alike. */
  admits(key: string): boolean {
    const launches = (this.launchesByKey.get(key) ?? 0) + 1;
    this.launchesByKey.set(key, launches);
    return launches <= MOST_LIKE_LAUNCHES && this.left >= 0;
  }

  /** False once there are too many. */
  spend(instructions: number): boolean {
    this.left -= instructions;
    return this.left >= 0;
  }

  warnIfSpent(builder: ProfileBuilder): void {
    if (this.left < 0)
      builder.warn(
        'too-many-instructions',
        `Lines are read for ${whole(MOST_INSTRUCTIONS)} instructions at most, so the later kernels have none. Profile fewer, with --kernel-name.`,
      );
  }
}
