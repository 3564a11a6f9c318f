// The files of the shown run, to add to and take from, and the choice between a before and an after.
import type { VNode } from 'preact';
import { groupBy } from '../../core/collections.ts';
import { counted, percent, printable } from '../../core/format.ts';
import { partsOf } from '../../session/files.ts';
import { FileButton } from '../parts/controls.tsx';
import {
  closeSide,
  compareWith,
  compareWithShapesSource,
  editCurrent,
  type Side,
  showSide,
  sides,
} from '../state/session.ts';
import type { PageFile, RunInputs } from '../worker/messages.ts';

/** More files than this are listed by their folders. */
const MOST_LISTED = 8;

export function FileList({ inputs }: { inputs: RunInputs }): VNode | null {
  const { files, shapesFrom } = inputs;
  const buttons = (list: 'files' | 'shapesFrom', prefix: string): VNode[] => {
    const nameFor = ({ path }: PageFile): string => (inputs[list].length > MOST_LISTED ? partsOf(path)[0]! : path);
    const groups = [...groupBy(inputs[list], nameFor)];
    // A run keeps at least one file.
    return (list === 'files' && groups.length === 1 ? [] : groups).map(([name, held]) => (
      <button
        type="button"
        key={prefix + name}
        aria-label={`Remove ${printable(name)}`}
        onClick={() => editCurrent({ [list]: inputs[list].filter((file) => !held.includes(file)) })}
      >
        {prefix}
        {printable(name)} ✕
      </button>
    ));
  };
  const all = [...buttons('files', ''), ...buttons('shapesFrom', 'ops from ')];
  if (all.length === 0) return null;
  return (
    <details class="files" open={all.length <= MOST_LISTED}>
      <summary>{counted(files.length + shapesFrom.length, 'file')}</summary>
      <div class="tools">{all}</div>
    </details>
  );
}

/** An eager run beside a run with graphs may also be meant as its before. */
export function ShapesNote({ side, inputs: { shapesFrom } }: { side: Side; inputs: RunInputs }): VNode | null {
  if (shapesFrom.length !== 1 || sides.value.length > 1) return null;
  return (
    <p class="note tools">
      {printable(shapesFrom[0]!.path)} gives the ops for {percent(side.report.graphs?.matchedShare ?? 0)} of the time
      inside its graphs.
      <button type="button" onClick={compareWithShapesSource}>
        Compare the two instead
      </button>
    </p>
  );
}

export function FileTools({ side, inputs }: { side: Side; inputs: RunInputs | null }): VNode {
  const isPair = sides.value.length > 1;
  return (
    <>
      {inputs && (!side.isSaved || side.report.rank !== null || side.report.job) && (
        <FileButton label="Add files…" onFiles={(files) => editCurrent({ files: [...inputs.files, ...files] })} />
      )}
      {!isPair && <FileButton label="Compare with…" onFiles={compareWith} />}
      {!isPair && side.report.job && <FileButton label="Compare with a folder…" takesFolder onFiles={compareWith} />}
      {isPair &&
        sides.value.map(({ id }, index) => (
          <button type="button" key={index} aria-pressed={id === side.id} onClick={() => showSide(id)}>
            {index === 0 ? 'Before' : 'After'}
          </button>
        ))}
      {isPair && (
        <button type="button" onClick={() => closeSide(side.id)}>
          Close this one
        </button>
      )}
    </>
  );
}
