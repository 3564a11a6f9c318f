#!/usr/bin/env node
import { startScannerFor } from '../node/spare-scanner.ts';

const [command = '', ...words] = process.argv.slice(2);
if (['analyze', 'diff', 'predict'].includes(command)) startScannerFor(words);
await import('./main.ts');
