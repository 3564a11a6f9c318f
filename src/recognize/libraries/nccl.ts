// Libraries whose kernels all move data between GPUs: NCCL, RCCL, MSCCL, NVSHMEM and PyTorch's symmetric memory.
import type { Library } from '../library.ts';

export const nccl: Library = {
  owns: /^([nr]ccl|msccl|nvshmem|(c10d::)?(symmetric_memory|nvshmem_extension|intra_node_comm)::)/i,
  rules: [[/./, { kind: 'communication' }]],
};
