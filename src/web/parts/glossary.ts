// What each field means, by its label in lower case.

const TIMES = {
  'model flops': "The time that the step's matrix arithmetic would take at the card's peak, over the step's time.",
  "of the card's limit": "The kernels' floors over their time. Good kernels reach 70 to 90%.",
  time: 'How long it runs on the GPU. In a table, the sum over its launches in one step.',
  calls: 'Its launches in one step.',
  '#': 'Its rank by time, which `warpsight analyze --kernel` takes.',
  compute: 'At least one kernel other than a collective is running.',
  communication: 'A collective is running with no compute beside it, so the step waits for it.',
  copies: 'A copy or memset is running with no kernel beside it.',
  idle: 'Nothing is running on the GPU, mostly because the host has not launched it yet.',
  step: 'Wall time for each step, with the 95% interval of the change.',
  'gpu busy': 'The time in each step for which the GPU runs anything. It is far steadier than wall time.',
  'gpu saving': "What the first report's advice promised in GPU time, beside what the second shows.",
  'step saving': "What the first report's advice promised in wall time, beside what the second shows.",
  status: 'Ops are matched by name and shape. A change under 3% counts as the same.',
  change: 'Its GPU time in a step, after less before.',
  before: 'Its GPU time in a step of the first profile.',
  after: 'Its GPU time in a step of the second profile.',
  'advice taken': 'Findings of the first report that the second no longer has.',
};

const RANKS = {
  'late by': "Its mean time outside exposed communication, less the middle rank's. The others wait that long for it.",
  size: "The larger of one call's input and output.",
  waits: 'How long it stands still for other ranks in a step, as recorded, and the rank that it waits for most.',
  group:
    'What the process group splits among its ranks, and which group it is. Groups that are alike and as fast share a row.',
  ranks: 'How many ranks take part in a call.',
  transfer: 'One call with the least waiting for other ranks.',
  'gb/s': 'Its size over its transfer time.',
  'bus gb/s': "The rate on each rank's link, as nccl-tests reports it. Compare it with the link's peak.",
};

const MODEL_PARTS = {
  module: 'An nn.Module, with those inside it. ×3 marks three like layers in one row.',
  forward: 'Kernel time in its forward calls.',
  backward: 'Kernel time for the gradients of its forward ops, and for what is recomputed.',
  findings: 'The numbers of the findings that touch at least a fifth of its time.',
  activations: 'Tensors that the forward pass made and that are alive at the peak, mostly kept for the backward pass.',
  temporaries: 'Workspaces, gradients of activations, and other tensors that live for a few ops.',
  weights: "The model's parameters, from the shapes that its ops recorded.",
  'optimiser state': 'What the optimiser keeps for each trained weight, such as the two moments of Adam.',
  gradients: 'Gradients of the weights, as many as exist at the peak.',
  'copies of weights': "Weights in another type or gathered from other ranks, such as autocast's casts.",
  'on the path': 'Its time on the critical path, the chain of host code and GPU work that sets the length of a step.',
};

const KERNELS = {
  name: "The kernel's full name, as the profiler recorded it.",
  kernel: 'The function that ran on the GPU, shortened.',
  op: "The innermost framework op that launched it, with its inputs' shapes.",
  source: 'The lines of your code that launch it.',
  floor:
    "A bound that no kernel beats: the op's arithmetic at the card's peak, or its least traffic at peak bandwidth. In a table, as a share of the time taken. Good kernels reach 70 to 90%.",
  "op's rate": "The op's arithmetic or least traffic, over the time of all the kernels that it launches.",
  rate: 'Arithmetic or traffic over time.',
  achieved: 'Arithmetic and traffic at device memory, as counted by the hardware, over time.',
  'tensor cores': 'Whether it uses the matrix units, which are many times faster than the fp32 ones.',
  bottleneck: 'What limits its time. Without counters, many causes look alike and it may be unknown.',
  'more occupancy?':
    'What more resident warps would do. They hide waiting, but take registers and shared memory from reuse.',
  'next experiment': 'The change that the counters point to.',
  'best change wins':
    'What the best single change is predicted to take off this kernel. It is not the gap to the floor.',
  'can save': 'The share of its time that the best single change is predicted to take off.',
  compiled: 'What the compiler gave it. Spills are registers that did not fit, kept in slow local memory.',
  'by block size': 'The occupancy that its registers and static shared memory allow, at each number of threads.',
  target: 'The architecture that it was compiled for.',
  stack: 'Bytes of local memory for each thread: spills, and arrays that are indexed at run time.',
  spills: 'Bytes of loads and stores for registers that did not fit.',
};

const LAUNCHES = {
  grid: 'The blocks of one launch. Each block stays on one SM until it ends.',
  blocks: 'The size of the grid. Each block stays on one SM until it ends.',
  block: 'The threads of one block, and the registers and shared memory that it holds while it is resident.',
  'block size': 'Threads in a block. They run as warps of 32.',
  registers:
    "A thread's own variables, of 4 bytes each. An SM has 65,536, a quarter in each partition, and hands them out 256 at a time.",
  'shared memory': "For each block, static plus dynamic. It is carved out of the SM's L1 array.",
  'shared bytes': 'Shared memory for each block, static plus dynamic.',
  shared: 'Bytes of shared memory for each block.',
  'warp slots': 'An SM can hold only so many warps, whatever they use.',
  'block slots': 'An SM can hold only so many blocks, however small.',
  barriers: 'An SM has a limited number of hardware barriers for its blocks.',
  occupancy:
    "Resident warps over the most that an SM can hold. More warps hide waiting, but only help a kernel that waits. PyTorch's profiler writes 0 above 48 KB of shared memory, so this is computed again.",
  'blocks allowed by': 'How many blocks each resource alone would let an SM hold. The least decides.',
  'one more block': 'The smallest cut that lets an SM hold another block.',
  'sm efficiency':
    'The share of SMs that get a block. It cannot see a tail: one block more than there are SMs scores 100%.',
  'work per sm':
    "The profiler's “blocks per SM” and “warps per SM”: the grid over the SM count. They are total work, not what is resident at once.",
  waves: 'The grid over the blocks that the card holds at once. A last wave that is mostly empty wastes time.',
  'carve-out': 'L1 and shared memory are one array. What is not shared memory is cache.',
  clusters: "Groups of blocks that run at once and can reach each other's shared memory.",
  'cooperative grid': 'The largest grid whose blocks are all resident, so that they can wait for each other.',
  'cannot run': 'Why the driver would refuse this launch.',
};

const COUNTERS = {
  roofline:
    'Arithmetic for each byte decides which peak can limit a kernel: bandwidth below the ridge, arithmetic above it.',
  peaks: "The card's highest rates, at the clocks that it had while it was profiled.",
  busy: "Each unit's work as a share of its peak. The busiest is the nearest ceiling.",
  sm: "The busiest of the SM's pipes, as a share of its peak.",
  issue: 'The share of cycles in which a scheduler issues an instruction.',
  tensor: 'The share of cycles in which the matrix pipe works.',
  l1: "Each SM's own cache, which shares its array with shared memory.",
  l2: 'The cache that all SMs share.',
  'device memory': "The card's HBM or GDDR.",
  traffic: 'Bytes at each level. Far more at one level than at the next means reuse, or waste.',
  stalls: 'Why warps could not issue, as shares of their time. They matter only where the schedulers are often idle.',
  'achieved occupancy':
    'Resident warps over the limit, averaged over the run. It is below the theoretical where blocks are few or uneven.',
};

const WARP_STATES = {
  selected: 'It issues an instruction in this cycle.',
  not_selected: 'It is ready, but its scheduler chose another warp. Much of this means that there are enough warps.',
  wait: 'It waits a few cycles for the result of its own arithmetic.',
  math_pipe_throttle: 'The arithmetic pipe that it needs is full.',
  short_scoreboard: 'It waits for shared memory or a special function.',
  long_scoreboard: 'It waits for a load from L1, L2 or device memory.',
  mio_throttle: 'The queue to shared memory is full.',
  lg_throttle: 'The queue for global and local accesses is full.',
  tex_throttle: 'The queue to the texture unit is full.',
  barrier: 'It waits for other warps of its block.',
  membar: 'It waits for its earlier writes to become visible.',
  branch_resolving: 'It waits for the target of a branch.',
  gmma: 'It waits for its asynchronous matrix instructions.',
  drain: 'It has ended, and waits for its stores.',
  no_instruction: 'It waits for its next instruction to be fetched.',
  imc_miss: 'It waits for a constant that was not in the cache.',
  dispatch_stall: 'The dispatcher holds it back for a conflict.',
  sleeping: 'All its threads sleep or yield.',
  misc: 'Another hardware cause.',
};

const MODELS = {
  m: 'The rows of the output. In a linear layer, the tokens or samples.',
  n: "The columns of the output. In a linear layer, the layer's outputs.",
  k: "The length of each sum, which both inputs share. In a linear layer, the layer's inputs.",
  layout: 'How the two inputs are stored: N as they are, T transposed. A linear layer, x @ W.T, is NT.',
  cublas: "The predicted time of cuBLAS's kernel, with operands that are not in L2.",
  error: 'How far the model was from measurements of this kind.',
  tiles: 'Each level of tile reuses what it loads: a block from shared memory, a warp from registers.',
  schedule:
    'Stages overlap loads with arithmetic. Split-K gives a small output more blocks. Swapping puts few rows on the side that may be small.',
  epilogue: 'How the sums leave the registers.',
  resources: 'What one block holds, and so how many an SM holds.',
  memory: 'Reads and writes over the whole card.',
  arithmetic: 'Floating-point operations over the whole card.',
  'active lanes':
    'Of the 32 lanes of a warp, those that work in the average instruction. A divergent branch runs each path in turn.',
  pipes: 'The share of the time for which each unit is busy.',
  'warp states': "Shares of all warps' cycles, under Nsight Compute's names.",
  accuracy: 'Where the simulator was compared with a real card.',
  stages: 'Buffers in shared memory. While one is multiplied, the others are being filled.',
  'warps an sm': 'More warps keep more loads in flight.',
  'loads in flight': 'Loads that a thread issues before it needs the first. They hide latency as more warps do.',
};

const SERVERS = {
  requests: 'The requests that one step works on, on average.',
  tokens: 'The tokens that one step computes: all those of its prompts, and about one for each request that generates.',
  context: "A request's tokens so far, whose keys and values attention reads.",
  'tokens/s': "A step's tokens over its time, while the server runs such steps.",
  'in graphs': 'The share of kernel time that CUDA graphs replay.',
  weights: 'Matrix products with dense weights.',
  cache: 'Attention, which reads the cache of keys and values, and writing that cache.',
  experts: 'Routing tokens to experts, and their products.',
  sampling: 'From the logits to the chosen tokens.',
  'other kernels': 'Norms, activations, copies and the rest.',
  scheduler: "The GPU waits for the host before the model's first kernel.",
  'launch gaps': "The GPU waits between the model's kernels.",
};

const PREDICTIONS = {
  speed: "Samples a second, over the recorded step's.",
  range: "What the trace leaves open: the host's speed, and what bounds the kernels that have no shapes.",
  'limited by':
    'The host, where the GPU idles for over a fifth of the step. Otherwise what most kernel time waits for.',
  fits: "Whether the peak of allocated memory fits. It is tight where under a tenth of the card's stays free.",
  basis: 'Whether a prediction for these cards and such a change of batch was ever compared with a measurement.',
  'cost/m steps': "For a million steps, in the price's currency.",
  'cost/m samples': "For a million samples, in the price's currency.",
};

export const GLOSSARY: ReadonlyMap<string, string> = new Map(
  [PREDICTIONS, SERVERS, TIMES, RANKS, MODEL_PARTS, KERNELS, LAUNCHES, COUNTERS, WARP_STATES, MODELS].flatMap((terms) =>
    Object.entries(terms),
  ),
);
