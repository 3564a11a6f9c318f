import { render } from 'preact';
import { App } from './app.tsx';
import { openOwnResult } from './state/session.ts';

openOwnResult().then(() => render(<App />, document.getElementById('app')!));
