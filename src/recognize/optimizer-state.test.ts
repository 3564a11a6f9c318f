import { expect, test } from 'vitest';
import { stateTensorsOf } from './optimizer-state.ts';

const ops = (names, facts = {}) =>
  names.split(' ').map((name) => ({ name: `aten::${name}`, switches: [], hasTensors: [], ...facts }));

// The counts are those of each optimiser's state in torch.optim.
test.each([
  ['AdamW', ops('lerp_ mul_ addcmul_ sqrt addcdiv_'), 2],
  ['Adam', ops('_foreach_lerp_ _foreach_maximum_'), 3],
  ['AdamW', ops('_fused_adamw_', { switches: [true, false] }), 3],
  ['AdamW', ops('_fused_adamw_', { switches: [false, true] }), 2],
  ['Adamax', ops('lerp_ maximum'), 2],
  ['RMSprop', ops('mul_ addcmul_ sqrt addcdiv_'), 1],
  ['RMSprop', ops('mul_ addcmul_ lerp_ addcmul sqrt_ mul_ addcdiv_ add_'), 3],
  ['SGD', ops('_fused_sgd_', { hasTensors: [true, true, true] }), 1],
  ['SGD', ops('add_'), null],
])('%s, case %#', (optimizer, inside, tensors) =>
  expect(stateTensorsOf(`Optimizer.step#${optimizer}.step`, inside)).toBe(tensors),
);
