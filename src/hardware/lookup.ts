// From what a user typed, or what a profile recorded, to a card. Nothing here picks a "close enough" card.
import { maxBy } from '../core/collections.ts';
import { listed } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import { findAmdArchitecture, findArchitecture } from './architectures.ts';
import { CATALOGUE } from './catalogue.ts';
import type { Gpu, SmArray, Vendor } from './gpu.ts';
import { type RecordedFigures, recordedCard, withRecordedFigures } from './recorded-card.ts';

const withoutBrand = (name: string): string =>
  name
    .toUpperCase()
    .replace(/\b(NVIDIA|TESLA|GEFORCE|AMD|INSTINCT)\b/g, '')
    .trim();

/** The same for any order, case and punctuation of a name's words. */
const spelling = (name: string): string =>
  withoutBrand(name)
    .replace(/SXM\d/, 'SXM')
    .replace(/(RTX|SXM|PCIE|NVL|SUPER|TI\b)/g, ' $1 ')
    .replace(/(\d+)\s*GB?\b/, '$1GB')
    .split(/[^A-Z0-9]+/)
    .filter(Boolean)
    .sort()
    .join(' ');

export const listGpus = (): Gpu[] => CATALOGUE.map(({ gpu }) => ({ ...gpu }));

/** One name can stand for boards with different memory. */
const byDriverName = (name: string): Gpu[] =>
  CATALOGUE.filter(({ driverName }) => driverName.test(withoutBrand(name))).map(({ gpu }) => ({ ...gpu }));

function byName(name: string): Gpu[] {
  const wanted = spelling(name);
  const known = CATALOGUE.filter(({ gpu, aliases }) => [gpu.id, ...aliases].some((each) => spelling(each) === wanted));
  return [...known.map(({ gpu }) => ({ ...gpu })), ...byDriverName(name)];
}

/** A catalogue card by id, by its driver's name or by a loose spelling such as `H100`. */
export function findGpu(name: string): Gpu {
  // Clouds add the memory to a card's name, as in H200-141GB.
  const [, model = '', gigabytes] = /^(.+?)[-_ ]+(\d+) ?GB?$/i.exec(name.trim()) ?? [];
  const gpu = byName(name)[0] ?? byName(model).find(({ memoryGb }) => memoryGb === Number(gigabytes));
  if (gpu) return gpu;
  throw new InputError(
    `unknown GPU "${name}": \`warpsight gpus\` lists the cards, and a JSON file can describe another`,
  );
}

/** What a profile says about its card. */
export interface RecordedDevice {
  readonly name: string | null;
  readonly vendor: Vendor | null;
  readonly computeCapability: string | null;
  readonly smCount: number | null;
  readonly memoryBytes: number | null;
  readonly figures?: RecordedFigures;
}

export interface IdentifiedDevice {
  /** Null where the card's peaks are unknown. */
  readonly gpu: Gpu | null;
  /** Null where occupancy is not modelled: on AMD's cards, and where even the architecture is unknown. */
  readonly sms: SmArray | null;
  readonly unknownReason: string | null;
}

const gibOf = ({ memoryBytes }: RecordedDevice): number => (memoryBytes ?? 0) / 2 ** 30;

/** Why the recorded device cannot be this card, or null. */
export function contradiction(device: RecordedDevice, gpu: Gpu): string | null {
  const isAmd = gpu.vendor === 'amd';
  if (device.vendor && (device.vendor === 'amd') !== isAmd) return `is an ${isAmd ? 'NVIDIA' : 'AMD'} card`;
  const { computeCapability } = gpu.architecture;
  const recorded =
    (isAmd && findAmdArchitecture(device.computeCapability)?.computeCapability) || device.computeCapability;
  if (recorded && recorded !== computeCapability)
    return `has ${isAmd ? 'the architecture' : 'compute capability'} ${recorded}, not ${computeCapability}`;
  if (device.smCount && device.smCount !== gpu.smCount)
    return `has ${device.smCount} ${isAmd ? 'compute units' : 'SMs'}, not ${gpu.smCount}`;
  // Some boards keep one name across memory sizes, which differ in bandwidth.
  const gib = gibOf(device);
  return gib > 1.25 * gpu.memoryGb ? `has ${Math.round(gib)} GB of memory, not ${gpu.memoryGb}` : null;
}

const known = (gpu: Gpu): IdentifiedDevice => ({ gpu, sms: gpu.vendor === 'amd' ? null : gpu, unknownReason: null });

/** ROCm often leaves the name empty or generic. The architecture, size and memory then tell which cards it can be. */
function unnamedInstincts(device: RecordedDevice): Gpu[] {
  const isUnnamed = ['', 'RADEON GRAPHICS'].includes(withoutBrand(device.name ?? ''));
  if (device.vendor !== 'amd' || !isUnnamed || !device.computeCapability || !device.smCount) return [];
  return listGpus().filter((gpu) => !contradiction(device, gpu) && Math.abs(gibOf(device) / gpu.memoryGb - 1) < 0.05);
}

/** `chosen` is the user's --gpu. It fills in what the profile lacks, and may not contradict it. */
export function identifyDevice(device: RecordedDevice, chosen?: Gpu): IdentifiedDevice {
  const label = device.name ? `"${device.name}"` : 'the card';
  if (chosen) {
    const conflict = contradiction(device, chosen);
    if (conflict) throw new InputError(`--gpu ${chosen.id} does not fit this profile: ${label} ${conflict}`);
    return known(chosen);
  }
  const { name, smCount, memoryBytes, figures } = device;
  const named = name ? byDriverName(name) : [];
  const fitting = maxBy(
    named.filter((gpu) => !contradiction(device, gpu)),
    ({ memoryGb }) => (memoryBytes ? -Math.abs(gibOf(device) - memoryGb) : memoryGb),
  );
  if (fitting) return known(figures ? withRecordedFigures(fitting, figures) : fitting);
  const instincts = unnamedInstincts(device);
  if (instincts.length === 1) return known(instincts[0]!);

  const architecture = device.vendor === 'amd' ? undefined : findArchitecture(device.computeCapability);
  const sms = architecture && smCount ? { architecture, smCount } : null;
  // A slice's record has the whole card's bandwidth.
  const isSlice = /\bMIG\b/.test(name ?? '');
  const recorded = sms && name && figures && !isSlice && recordedCard(name, sms, memoryBytes, figures);
  if (recorded) return known(recorded);
  if (!name || instincts.length > 0) {
    const ids =
      instincts.length > 0
        ? listed(
            instincts.map(({ id }) => id),
            'or',
          )
        : 'ID';
    return { gpu: null, sms, unknownReason: `The profile does not name its GPU: pass --gpu ${ids}.` };
  }
  const cause = isSlice ? 'is a MIG slice' : named[0] ? contradiction(device, named[0]) : 'is not in the catalogue';
  return { gpu: null, sms, unknownReason: `${label} ${cause}: describe it in a file and pass --gpu FILE.json.` };
}
