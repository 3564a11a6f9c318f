// The view and the explorer's settings live in the address, as #launch?gpu=h100-sxm&blocks=512.
import { signal } from '@preact/signals';

export const VIEWS = ['result', 'report', 'compare', 'launch', 'gemm', 'sm'] as const;
export type View = (typeof VIEWS)[number];
const EXPLORERS: readonly View[] = ['launch', 'gemm', 'sm'];
export type Settings = Readonly<Record<string, string | number | null | undefined>>;

function parsed(): { view: View; params: URLSearchParams } {
  const [name, query] = location.hash.slice(1).split('?');
  return { view: VIEWS.find((view) => view === name) ?? 'report', params: new URLSearchParams(query) };
}

export const route = signal(parsed());
/** The address that the route was last read from or written to. */
let knownHash = location.hash;
/** So that a tab leads back to where the user left it. */
const lastSettings = new Map<View, Settings>();
/** The explorers share their card. */
let lastCard: string | null = null;

function followAddress(): void {
  knownHash = location.hash;
  route.value = parsed();
}

addEventListener('hashchange', followAddress);
route.subscribe(({ view, params }) => {
  lastSettings.set(view, Object.fromEntries(params));
  if (EXPLORERS.includes(view)) lastCard = params.get('gpu');
});

const settingsLeftIn = (view: View): Settings => ({
  ...lastSettings.get(view),
  ...(EXPLORERS.includes(view) && { gpu: lastCard }),
});

export function linkTo(view: View, settings: Settings = settingsLeftIn(view)): string {
  const known = Object.entries(settings).flatMap(([name, value]) => (value == null ? [] : [[name, String(value)]]));
  return `#${view}${known.length > 0 ? `?${new URLSearchParams(known)}` : ''}`;
}

export function show(view: View, how: 'assign' | 'replace' = 'assign'): void {
  location[how](linkTo(view));
  followAddress();
}

// Browsers refuse more than a few changes of address a second, which a dragged slider would make.
const ADDRESS_DELAY_MS = 300;
let pending: { readonly from: string; readonly to: string } | null = null;

function writeAddress(): void {
  if (pending?.from === location.hash) {
    history.replaceState(null, '', pending.to);
    knownHash = location.hash;
  }
  pending = null;
}

// Before a link is followed, so that going back finds the last settings.
addEventListener('click', writeAddress, { capture: true });

export function change(settings: Settings): void {
  // A link has been followed, and its event is still to come. The change belongs to the view that was left.
  if (location.hash !== knownHash) return;
  const { view, params } = route.value;
  const link = linkTo(view, { ...Object.fromEntries(params), ...settings });
  route.value = { view, params: new URLSearchParams(link.split('?')[1]) };
  if (!pending) setTimeout(writeAddress, ADDRESS_DELAY_MS);
  pending = { from: location.hash, to: link };
}

/** For what only the page writes, such as the cycle. Typed numbers are explorer/setting.tsx's. */
export const numberSetting = (name: string, otherwise: number): number =>
  Number(route.value.params.get(name) ?? otherwise);
export const textSetting = (name: string, otherwise: string): string => route.value.params.get(name) ?? otherwise;
