import type { VNode } from 'preact';
import { Facts } from '../parts/blocks.tsx';
import { FileButton } from '../parts/controls.tsx';
import { linkTo } from '../state/route.ts';
import { openFiles } from '../state/session.ts';

export function Welcome(): VNode {
  return (
    <main class="welcome">
      <div class="invitation">
        <h1 tabIndex={-1}>Drop a profile here</h1>
        <p>
          See why it is slow, what to change and how much time that wins. It is read in this page; nothing leaves your
          machine.
        </p>
        <p class="tools">
          <FileButton label="Choose files…" onFiles={openFiles} />
          <FileButton label="Choose a folder…" takesFolder onFiles={openFiles} />
        </p>
      </div>
      <Facts
        facts={[
          ['Traces', 'PyTorch, JAX or TensorFlow, as .json or .json.gz; Nsight Systems, as .sqlite'],
          ['Counters', 'Nsight Compute, as .ncu-rep, CSV or text'],
          ['Builds', 'The output of ptxas -v or cuobjdump -res-usage'],
          ['Several', 'Two runs are compared, and ranks merged. Counters or a log are joined to their trace.'],
          ['Results', 'The folder that warpsight optimize leaves'],
          ['Packed', 'A folder, or a tar or zip archive of one'],
        ]}
      />
      <p>
        No file at hand? See how <a href={linkTo('launch')}>a launch fills the card</a>, how{' '}
        <a href={linkTo('gemm')}>a matrix product is tiled</a>, or what{' '}
        <a href={linkTo('sm')}>one SM does in each cycle</a>.
      </p>
    </main>
  );
}
