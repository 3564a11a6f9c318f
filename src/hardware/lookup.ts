// From what a user typed, or what a profile recorded, to a card. Nothing here picks a "close enough" card.
import { InputError } from '../core/input-error.ts';
import { findArchitecture } from './architectures.ts';
import { CATALOGUE, type CatalogueGpu } from './catalogue.ts';
import type { Gpu, SmArray } from './gpu.ts';

const withoutBrand = (name: string): string =>
  name
    .toUpperCase()
    .replace(/\b(NVIDIA|TESLA|GEFORCE)\b/g, '')
    .trim();

/** The same for any order, case and punctuation of a name's words. */
const spelling = (name: string): string =>
  withoutBrand(name)
    .replace(/SXM\d/, 'SXM')
    .replace(/(RTX|SXM|PCIE|NVL)/g, ' $1 ')
    .replace(/(\d+)\s*GB?\b/, '$1GB')
    .split(/[^A-Z0-9]+/)
    .filter(Boolean)
    .sort()
    .join(' ');

const asGpu = ({ driverName: _name, aliases: _aliases, ...gpu }: CatalogueGpu): Gpu => gpu;

function byDriverName(name: string): Gpu | undefined {
  const entry = CATALOGUE.find((gpu) => gpu.driverName.test(withoutBrand(name)));
  return entry && asGpu(entry);
}

export const listGpus = (): Gpu[] => CATALOGUE.map(asGpu);

/** A catalogue card by id, by its driver's name or by a loose spelling such as `H100`. */
export function findGpu(name: string): Gpu {
  const wanted = spelling(name);
  const entry = CATALOGUE.find((gpu) => [gpu.id, ...gpu.aliases].some((known) => spelling(known) === wanted));
  const gpu = entry ? asGpu(entry) : byDriverName(name);
  if (gpu) return gpu;
  throw new InputError(`unknown GPU "${name}": \`warpsight gpus\` lists the cards, and --gpu also takes a JSON file`);
}

/** What a profile says about its card. */
export interface RecordedDevice {
  readonly name: string | null;
  readonly vendor: 'nvidia' | 'amd' | null;
  readonly computeCapability: string | null;
  readonly smCount: number | null;
  readonly memoryBytes: number | null;
}

export interface IdentifiedDevice {
  /** Null where the card's peaks are unknown. */
  readonly gpu: Gpu | null;
  /** Null where even its architecture is unknown. */
  readonly sms: SmArray | null;
  readonly unknownReason: string | null;
}

function contradiction(device: RecordedDevice, gpu: Gpu): string | null {
  if (device.vendor === 'amd') return 'is an AMD card';
  if (device.computeCapability && device.computeCapability !== gpu.architecture.computeCapability)
    return `has compute capability ${device.computeCapability}, not ${gpu.architecture.computeCapability}`;
  if (device.smCount && device.smCount !== gpu.smCount) return `has ${device.smCount} SMs, not ${gpu.smCount}`;
  // Some boards keep one name across memory sizes, which differ in bandwidth.
  const gib = (device.memoryBytes ?? 0) / 2 ** 30;
  return gib > 1.25 * gpu.memoryGb ? `has ${Math.round(gib)} GB of memory, not ${gpu.memoryGb}` : null;
}

/** `chosen` is the user's --gpu. It fills in what the profile lacks, and may not contradict it. */
export function identifyDevice(device: RecordedDevice, chosen?: Gpu): IdentifiedDevice {
  const label = device.name ? `"${device.name}"` : 'the card';
  if (chosen) {
    const conflict = contradiction(device, chosen);
    if (conflict) throw new InputError(`--gpu ${chosen.id} does not fit this profile: ${label} ${conflict}`);
    return { gpu: chosen, sms: chosen, unknownReason: null };
  }
  if (device.vendor === 'amd')
    return { gpu: null, sms: null, unknownReason: "The GPU is AMD's, and only NVIDIA's cards are modelled." };

  const named = device.name ? byDriverName(device.name) : undefined;
  const conflict = named && contradiction(device, named);
  if (named && !conflict) return { gpu: named, sms: named, unknownReason: null };

  const architecture = findArchitecture(device.computeCapability);
  const sms = architecture && device.smCount ? { architecture, smCount: device.smCount } : null;
  if (!device.name) return { gpu: null, sms, unknownReason: 'The profile does not name its GPU: pass --gpu ID.' };
  const cause = /\bMIG\b/.test(device.name) ? 'is a MIG slice' : (conflict ?? 'is not in the catalogue');
  return { gpu: null, sms, unknownReason: `${label} ${cause}: describe it in a file and pass --gpu FILE.json.` };
}
