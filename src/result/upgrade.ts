// Brings a report that an earlier release saved to today's format, so that no other code knows of older ones.

/** Each field that a release has added, with the value that says "not known". `[]` stands for every item of a list. */
const ADDED_FIELDS: Readonly<Record<string, unknown>> = {
  'device.vendor': null,
  'device.peaksFrom': null,
  'steps.likelyUnprofiledUs': null,
  'steps.classes': [],
  'steps.graphLaunchesPerStep': null,
  'steps.phases': null,
  'steps.utilizationNote': null,
  'steps.foundBy': null,
  'steps.startUp': null,
  heldBack: [],
  graphs: null,
  serving: null,
  'findings.[].action': null,
  'findings.[].paysWith': null,
  'findings.[].likelyUnprofiledSavingUs': null,
  'combined.likelyUnprofiledSavingUs': null,
  'kernels.[].counters.missingSections': [],
  'kernels.[].cublas': null,
  'kernels.[].lines': null,
  'kernels.[].listing': null,
  modules: [],
  memory: null,
  notRecorded: { modules: null, memory: null, criticalPath: null },
  criticalPath: null,
  'collectives.[].processGroup': null,
  'collectives.[].firstRank': null,
  'collectives.[].groupRanks': null,
  'collectives.[].part': null,
  'collectives.[].groupCount': 1,
  skeleton: null,
  'job.ranks.[].waitsUs': null,
  'job.ranks.[].waitsFor': null,
  'job.parts': null,
  'job.path': null,
  'job.pipeline': null,
  'job.timeline': null,
};

function fillIn(holder: unknown, [name, ...rest]: readonly string[], value: unknown): void {
  if (!name || typeof holder !== 'object' || holder === null) return;
  const fields = holder as Record<string, unknown>;
  if (name === '[]') for (const item of Object.values(fields)) fillIn(item, rest, value);
  else if (rest.length > 0) fillIn(fields[name], rest, value);
  else if (!(name in fields)) fields[name] = structuredClone(value);
}

/** Changes `saved` in place. Anything that is not shaped like a report is left for the schema to refuse. */
export function upgradeReport(saved: unknown): void {
  for (const [path, value] of Object.entries(ADDED_FIELDS)) fillIn(saved, path.split('.'), value);
}
