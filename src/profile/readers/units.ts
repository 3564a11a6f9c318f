// The units that NVIDIA's tools print. They scale by themselves, and their prefixes are decimal.

const NANOSECONDS: Readonly<Record<string, number>> = { n: 1, u: 1e3, µ: 1e3, μ: 1e3, m: 1e6, '': 1e9 };
const PREFIXES: Readonly<Record<string, number>> = { K: 1e3, M: 1e6, G: 1e9, T: 1e12 };

/** NaN for what is no unit of time. */
export function nanosecondsPer(unit: string): number {
  const prefix = /^([nuµμm]?)s(?:ec(?:ond)?s?)?$/.exec(unit.trim().toLowerCase())?.[1];
  return prefix === undefined ? Number.NaN : NANOSECONDS[prefix]!;
}

export const prefixScale = (unit: string): number =>
  PREFIXES[/^([KMGT])(?=byte|sector|cycle|inst|request)/.exec(unit)?.[1] ?? ''] ?? 1;
