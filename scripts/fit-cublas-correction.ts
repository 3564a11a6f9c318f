// Fits the network of src/model/gemm/cublas-correction.ts, by Adam on the absolute error of the logarithm. It is seeded.
import { type CorrectionNetwork, unitOutput } from '../src/model/gemm/cublas-correction.ts';

export interface CorrectionSample {
  readonly features: readonly number[];
  /** The logarithm of the measured time over the planner's. */
  readonly logFactor: number;
}

const settings = { units: 40, epochs: 450, batch: 32, rate: 0.01, decay: 0.02, smoothError: 0.01 };

export function fitCorrection(samples: readonly CorrectionSample[]): CorrectionNetwork {
  let seed = 1;
  const random = (): number => {
    seed = (seed * 48_271) % 2_147_483_647;
    return seed / 2_147_483_647;
  };
  const last = samples[0]!.features.length + 1;
  const filled = (value: (at: number) => number): number[][] =>
    Array.from({ length: settings.units }, () => Array.from({ length: last + 1 }, (_, at) => value(at)));
  const network = filled((at) => (at === last ? 0.01 : 1) * (random() - 0.5));
  const [gradients, momenta, squares] = [filled(() => 0), filled(() => 0), filled(() => 1)];

  function addGradient({ features, logFactor }: CorrectionSample): void {
    const outputs = network.map((unit) => unitOutput(unit, features));
    const error = outputs.reduce((total, output, at) => total + output * network[at]![last]!, -logFactor);
    const slope = error / Math.hypot(error, settings.smoothError);
    network.forEach((unit, at) => {
      let input = unit[0]!;
      for (let index = 0; index < features.length; index++) input += unit[index + 1]! * features[index]!;
      const gate = 1 / (1 + Math.exp(-input));
      const inputSlope = slope * unit[last]! * (gate + outputs[at]! * (1 - gate));
      const gradient = gradients[at]!;
      gradient[0]! += inputSlope;
      for (let index = 0; index < features.length; index++) gradient[index + 1]! += inputSlope * features[index]!;
      gradient[last]! += slope * outputs[at]!;
    });
  }

  const steps = Math.round((settings.epochs * samples.length) / settings.batch);
  for (let step = 0; step < steps; step++) {
    for (let taken = 0; taken < settings.batch; taken++) addGradient(samples[Math.floor(random() * samples.length)]!);
    const rate = settings.rate * (1 - step / steps);
    network.forEach((unit, at) => {
      const [gradient, momentum, square] = [gradients[at]!, momenta[at]!, squares[at]!];
      for (let index = 0; index <= last; index++) {
        momentum[index] = 0.9 * momentum[index]! + 0.1 * gradient[index]!;
        square[index] = 0.99 * square[index]! + 0.01 * gradient[index]! ** 2;
        unit[index]! -= rate * (momentum[index]! / Math.sqrt(square[index]! + 1e-12) + settings.decay * unit[index]!);
        gradient[index] = 0;
      }
    });
  }
  return network.map((unit) => unit.map((weight) => Number(weight.toFixed(4))));
}
