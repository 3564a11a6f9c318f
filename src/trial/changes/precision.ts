import { actionLead, type Change, needsGpu, type Subject } from './change.ts';

/** Precision is given up only for a saving worth having. */
const LEAST_SHARE = 0.03;
const halfOf = ({ card }: Subject) => (!card || Number.parseFloat(card.computeCapability) >= 8 ? 'bf16' : 'fp16');
const dtypeOf = (subject: Subject): string => (halfOf(subject) === 'bf16' ? 'torch.bfloat16' : 'torch.float16');

export const autocast: Change = {
  kind: 'autocast',
  title: (subject) => `autocast to ${halfOf(subject)}`,
  python: { module: 'autocast', make: (subject) => `Autocast(${dtypeOf(subject)})` },
  byHand: (subject) => [
    `with torch.autocast("${subject.card ? 'cuda' : 'cpu'}", ${dtypeOf(subject)}):  # around the forward pass`,
  ],
  lead(evidence) {
    const lead = actionLead(evidence, 'autocast', LEAST_SHARE);
    return lead && { ...lead, preference: 1 };
  },
  obstacle(subject) {
    if (!subject.trains) return null;
    const inFp16 = 'would train in fp16, which needs a GradScaler in the loop';
    if (halfOf(subject) === 'fp16') return `it ${inFp16}`;
    return subject.facts.isRecurrent && subject.card ? `under any autocast, cuDNN's recurrent layers ${inFp16}` : null;
  },
  excludes: ['allow-tf32'],
  lowersPrecision: true,
};

export const allowTf32: Change = {
  kind: 'allow-tf32',
  title: () => 'tf32',
  python: { module: 'allow_tf32', make: () => 'AllowTf32()' },
  byHand: () => ['torch.set_float32_matmul_precision("high")'],
  lead: (evidence) => actionLead(evidence, 'allow-tf32', LEAST_SHARE),
  obstacle: needsGpu,
  lowersPrecision: true,
};
