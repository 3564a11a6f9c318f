// Builds wheels/warpsight-*.whl for this machine's platform, from python/, the present build, its packages and the Node
// that runs this script. It needs a Python with hatchling: WARPSIGHT_PYTHON, or python3.
// An argument names another folder for the wheel.
import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { Rolldown } from 'tsdown';
import { collectLicences, licenceText } from './licences.ts';

/** What the releases of nodejs.org run on, up to Node 24. */
const PLATFORMS: Readonly<Record<string, string>> = {
  'linux-x64': 'manylinux_2_28_x86_64',
  'linux-arm64': 'manylinux_2_28_aarch64',
  'darwin-x64': 'macosx_14_0_x86_64',
  'darwin-arm64': 'macosx_14_0_arm64',
};

/** The last day of security fixes, from nodejs.org's schedule. Earlier and odd-numbered lines have ended already. */
const END_OF_LIFE: Readonly<Record<number, string>> = { 22: '2027-04-30', 24: '2028-04-30', 26: '2029-04-30' };

const major = Number.parseInt(process.versions.node, 10);
const isNewerThanKnown = Object.keys(END_OF_LIFE).every((known) => major > Number(known));
if (!isNewerThanKnown && (END_OF_LIFE[major] ?? '') < new Date().toISOString().slice(0, 10))
  console.warn(
    `The wheel will carry Node ${major}, which gets no more security fixes. Before you pass it on, build it with the current LTS release from nodejs.org.`,
  );

const platform = PLATFORMS[`${process.platform}-${process.arch}`];
if (!platform) throw new Error(`No wheel is built for ${process.platform} on ${process.arch}.`);
const linked = Object.entries(process.config.variables).filter(
  ([name, on]) => /^node_shared/.test(name) && on === true,
);
const prefix = dirname(dirname(process.execPath));
const nodeLicence = [join(prefix, 'LICENSE'), join(prefix, 'share/doc/nodejs/LICENSE')].find(existsSync);
if (linked.length > 0 || !nodeLicence)
  throw new Error('The wheel needs a release of nodejs.org, which has its libraries inside and its licence beside it.');

const lock: { packages: Record<string, { dev?: boolean }> } = JSON.parse(readFileSync('package-lock.json', 'utf8'));
// Native packages for other platforms are in the lock file, but not installed.
const packages = Object.keys(lock.packages).filter((path) => path && !lock.packages[path]!.dev && existsSync(path));

const notices = new Map<string, string>();
const manifests = await Rolldown.rolldown({
  input: packages.map((path) => resolve(path, 'package.json')),
  plugins: [collectLicences(notices)],
});
await manifests.generate();

const stage = mkdtempSync(join(tmpdir(), 'warpsight-wheel-'));
const isNeeded = (path: string): boolean => !/(__pycache__|\.\w+_cache|\.map|\.d\.[cm]?ts)$/.test(path);
const copy = (from: string, to: string): void =>
  cpSync(realpathSync(from), join(stage, to), { recursive: true, filter: isNeeded });
try {
  copy('python', '.');
  for (const file of ['README.md', 'LICENSE']) copy(file, file);
  copy(nodeLicence, 'LICENSE-node');
  copy('dist/LICENSES.txt', 'LICENSE-bundled');
  writeFileSync(join(stage, 'LICENSE-packages'), licenceText(notices));
  copy(process.execPath, 'warpsight/app/node');
  for (const path of ['package.json', 'dist', 'examples', ...packages]) copy(path, join('warpsight/app', path));
  execFileSync(
    process.env.WARPSIGHT_PYTHON || 'python3',
    ['-m', 'hatchling', 'build', '-t', 'wheel', '-d', resolve(process.argv[2] ?? 'wheels')],
    {
      cwd: stage,
      env: { ...process.env, WARPSIGHT_PLATFORM: platform },
      stdio: 'inherit',
    },
  );
} finally {
  rmSync(stage, { recursive: true, force: true });
}
