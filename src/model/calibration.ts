export const CALIBRATION = { noGradHostShare: { value: 0.9 }, keptActivationShare: { value: 0.6 } };
