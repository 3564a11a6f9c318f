// The card that an explorer is set to. One with no peaks is written as 8.6/80: its compute capability and SM count.
import type { VNode } from 'preact';
import { InputError } from '../../core/input-error.ts';
import { findArchitecture } from '../../hardware/architectures.ts';
import type { Gpu, SmArray } from '../../hardware/gpu.ts';
import { findGpu, listGpus } from '../../hardware/lookup.ts';
import { Choice } from '../parts/controls.tsx';
import { change, textSetting } from '../state/route.ts';
import { type Side, sides } from '../state/session.ts';

const DEFAULT_CARD = 'h100-sxm';
// The explorers model NVIDIA's SMs.
const CATALOGUE = listGpus().filter(({ vendor }) => vendor === 'nvidia');

const cards = (): Gpu[] => [
  ...CATALOGUE,
  ...sides.value.flatMap(({ gpu }) =>
    gpu?.vendor === 'nvidia' && !CATALOGUE.some(({ id }) => id === gpu.id) ? gpu : [],
  ),
];

const BARE_SMS = /^([\d.]+)\/([1-9]\d{0,2})$/;

export function chosenGpu(): Gpu {
  const id = textSetting('gpu', DEFAULT_CARD);
  if (BARE_SMS.test(id))
    throw new InputError("This needs the card's peaks, which its profile does not give. Choose a GPU.");
  return cards().find((gpu) => gpu.id === id) ?? findGpu(id);
}

export function chosenSms(): SmArray {
  const [, capability, smCount] = BARE_SMS.exec(textSetting('gpu', '')) ?? [];
  const architecture = findArchitecture(capability ?? null);
  return architecture ? { architecture, smCount: Number(smCount) } : chosenGpu();
}

/** For a compiled kernel, a card of its target such as sm_90a stands in. Undefined where no such card is modelled. */
export function cardSetting({ gpu, report: { device } }: Side, target: string | null): string | undefined {
  if (device.vendor === 'amd') return undefined;
  if (gpu) return gpu.id;
  if (findArchitecture(device.computeCapability) && device.smCount)
    return `${device.computeCapability}/${device.smCount}`;
  return CATALOGUE.find(
    ({ architecture }) => architecture.computeCapability.replace('.', '') === target?.replace(/\D/g, ''),
  )?.id;
}

export function CardChoice(): VNode {
  const value = textSetting('gpu', DEFAULT_CARD);
  const options = new Map(cards().map(({ id, name }) => [id, name]));
  if (!options.has(value)) options.set(value, value.replace(BARE_SMS, '$2 SMs of capability $1'));
  return <Choice label="GPU" value={value} options={[...options]} onChange={(gpu) => change({ gpu })} />;
}
