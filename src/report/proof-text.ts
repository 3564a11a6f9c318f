import { counted, digits, duration } from '../core/format.ts';
import type { Proof } from '../result/proof.ts';
import { numbersText } from './optimization-text.ts';
import { facts, type Terminal, wrapped } from './terminal.ts';

const VERDICTS = {
  holds: 'The edit holds',
  'too-slow': 'The edit fails',
  'numbers-differ': 'The edit changes the result',
  'not-checked': "The edit's numbers could not be checked",
} as const;

export function proofText(proof: Proof, screen: Terminal): string[] {
  const { speedUp, beforeUs, afterUs, card, numbers, unchecked, verdict, reason, timedSteps } = proof;
  const speed = `${digits(speedUp.expected)} times as fast (${digits(speedUp.low)} to ${digits(speedUp.high)})`;
  const step = `${duration(beforeUs)} before and ${duration(afterUs)} after${card ? ` on ${card}` : ''}`;
  return [
    ...wrapped(`${VERDICTS[verdict]}: ${reason ?? `it is ${speed}`}.`, screen).map(screen.style.bold),
    ...facts(
      [
        ['Speed', reason && `It is ${speed}.`],
        ['Step', `${step}: the mean of the same ${counted(timedSteps, 'step')}, in two runs of each.`],
        ['Numbers', numbers.length > 0 && `${numbersText(numbers)} Dropout was off for that.`],
        ['Unchecked', `The check does not see ${unchecked.join('; ')}.`],
      ],
      screen,
    ),
  ];
}
