/** Each entry lets one part of a text grow, up to a count. Earlier entries get the room first. */
export type Growth<Part extends string> = readonly (readonly [Part, upTo: number])[];

/** How many of each part can be shown. */
export function largestPortions<Part extends string>(
  growth: Growth<Part>,
  fits: (portions: Readonly<Record<Part, number>>) => boolean,
): Readonly<Record<Part, number>> {
  let portions = Object.fromEntries(growth.map(([part]) => [part, 0])) as Record<Part, number>;
  for (const [part, upTo] of growth)
    while (portions[part] < upTo) {
      const more = { ...portions, [part]: portions[part] + 1 };
      if (!fits(more)) break;
      portions = more;
    }
  return portions;
}
