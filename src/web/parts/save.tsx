// What --json, --markdown and --csv write, as downloads.
import type { VNode } from 'preact';

/** A browser may still be reading the text for a while after the click. */
const KEPT_MS = 60_000;

function download(name: string, text: string): void {
  const href = URL.createObjectURL(new Blob([text]));
  Object.assign(document.createElement('a'), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEPT_MS);
}

export interface Download {
  readonly label: string;
  readonly flag: string;
  readonly fileName: string;
  readonly text: () => string;
}

export const SaveButtons = ({ downloads }: { downloads: readonly Download[] }): VNode => (
  <p class="tools save">
    <small>Save as</small>
    {downloads.map(({ label, flag, fileName, text }) => (
      <button type="button" key={label} data-flag={flag} onClick={() => download(fileName, text())}>
        {label}
      </button>
    ))}
  </p>
);
