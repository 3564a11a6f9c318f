// A .nsys-rep has no public format. Only `nsys` itself can turn it into SQLite.
const MAGIC = 'NVIDIA Tegra Profiler Report';
export const NSYS_MAGIC_BYTES = MAGIC.length;

export const isNsysReport = (head: Uint8Array): boolean => String.fromCharCode(...head) === MAGIC;

const shellQuoted = (text: string): string => (/^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

export const nsysAdvice = (path: string, obstacle: string): string =>
  `it is an Nsight Systems report, and ${obstacle}. Run \`nsys export --type sqlite ${shellQuoted(path.startsWith('-') ? `./${path}` : path)}\` and pass the .sqlite file`;
