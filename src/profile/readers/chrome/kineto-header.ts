// The devices and rank around a PyTorch trace's events. This text is no more valid JSON than the events are,
// so each value is looked up by its key. Host names, users and job details are never read.
import type { ProfileHeader } from '../../builder.ts';
import type { Device } from '../../profile.ts';

function numberAt(text: string, keys: string): number | null {
  const match = new RegExp(`"(?:${keys})"\\s*:\\s*"?(\\d{1,15})\\b`).exec(text);
  return match ? Number(match[1]) : null;
}

function readDevice(text: string, index: number): Device {
  const major = numberAt(text, 'computeMajor|major');
  return {
    id: numberAt(text, 'id') ?? index,
    name: /"name"\s*:\s*"([^"]{1,200})"/.exec(text)?.[1] ?? null,
    computeCapability: major === null ? null : `${major}.${numberAt(text, 'computeMinor|minor') ?? 0}`,
    smCount: numberAt(text, 'numSms|multiProcessorCount') || null,
    memoryBytes: numberAt(text, 'totalGlobalMem'),
  };
}

const AMD_SIGNS = /"(roctracer_version|hip_runtime_version|maxSharedMemoryPerMultiProcessor)"|"warpSize"\s*:\s*64/;

export function readKinetoHeader(text: string, callsHip: boolean): ProfileHeader {
  const list = /"(?:device|compute)Properties"\s*:\s*\[((?:\s*\{[^{}]*\}\s*,?)*)/.exec(text)?.[1] ?? '';
  const devices = (list.match(/\{[^{}]*\}/g) ?? []).map(readDevice);
  const isAmd = callsHip || AMD_SIGNS.test(text) || devices.some(({ name }) => /^AMD|Radeon|Instinct/.test(name ?? ''));
  const distributed = /"distributedInfo"\s*:\s*\{([^}]*)/.exec(text)?.[1] ?? '';
  return {
    format: 'pytorch',
    vendor: isAmd ? 'amd' : devices.length > 0 ? 'nvidia' : null,
    devices,
    rank: numberAt(distributed, 'rank'),
    worldSize: numberAt(distributed, 'world_size'),
  };
}
