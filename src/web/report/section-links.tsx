import type { VNode } from 'preact';
import { useLayoutEffect, useState } from 'preact/hooks';
import { goToSection } from './attention.ts';

/** Buttons, since the address holds the view. A section may draw nothing, so they are read off the page. */
export function SectionLinks({ subject }: { subject: unknown }): VNode {
  const [names, setNames] = useState<string[]>([]);
  useLayoutEffect(() => {
    const drawn = document.querySelectorAll<HTMLElement>('[data-section]:not(:empty)');
    setNames([...drawn].map(({ dataset }) => dataset.section!).filter(Boolean));
  }, [subject]);
  return (
    <nav class="section-links" aria-label="Sections">
      {names.map((name) => (
        <button type="button" key={name} aria-label={`Go to ${name}`} onClick={() => goToSection(name)}>
          {name}
        </button>
      ))}
    </nav>
  );
}
