import { render } from 'preact';
import { App } from './app.tsx';
import { openOwnResult } from './state/session.ts';

history.scrollRestoration = 'manual';
openOwnResult().then(() => render(<App />, document.getElementById('app')!));
