//! Chooses each case's trials: the awkward sizes, with the other axes covered pairwise.

use fastrand::Rng;
use itertools::Itertools;

use crate::{
    catalogue::{self, Case, Purpose},
    kernel::{Kernel, Scope},
    key::{Key, Order},
    pairwise::Pairwise,
    pattern::Pattern,
    trial::{Memory, Platform, Shape, Trial},
};

/// At and around the places where a wave, a block, a tile or a 16-bit index ends.
const SIZES: [u32; 32] = [
    0, 1, 2, 3, 4, 5, 8, 16, 31, 32, 33, 63, 64, 65, 101, 127, 128, 129, 255, 256, 257, 1023, 1024, 1025,
    2048, 4095, 4096, 4097, 65_535, 65_536, 65_537, 1_048_699,
];
const BLOCK_SIZES: [u32; 7] = [1, 32, 64, 96, 129, 256, 1024];
const LANE_GROUPS: [u32; 6] = [2, 4, 8, 16, 32, 64];

/// Enough to outgrow an L2 cache and to hide the cost of launches.
const THROUGHPUT_KEYS: u32 = 1 << 25;
const THROUGHPUT_REPEATS: u32 = 9;
const HUGE_KEYS: u32 = (1 << 31) + 1;

/// More blocks than any GPU has multiprocessors.
const MANY_BLOCKS: u32 = 1024;
/// The largest segment of a trial that has that many.
const CROWDED_SIZE: u32 = 129;

/// How many steps a GPU thread may take one after another, where there is a choice.
const GPU_STEPS: u64 = 1 << 12;
/// How often the emulator may change threads in a block, where there is a choice.
const EMULATOR_SWITCHES: u64 = 1 << 14;
/// Each access to pinned memory crosses the bus.
const PINNED_KEYS: u32 = 1 << 13;

/// A case and its trials.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) case: Case,
    pub(crate) trials: Vec<Trial>,
}

/// Plans all of a kernel's cases, so that a case gets the same trials whichever others are run.
pub(crate) fn plan(kernel: Kernel, platform: Platform, seed: u32) -> Vec<Plan> {
    let mut planner = Planner { platform, pairwise: Pairwise::new(), planned: 0 };
    let cases = catalogue::cases().filter(|case| case.kernel == kernel).enumerate();
    let mut plans =
        cases.map(|(index, case)| Plan { trials: planner.fixed(index, &case), case }).collect_vec();
    // These come second, so that the seed cannot change the others.
    let mut random = Rng::with_seed(seed.into());
    for (index, plan) in plans.iter_mut().enumerate().filter(|(_, plan)| plan.case.purpose == Purpose::Matrix)
    {
        let most = planner.sizes(kernel).0.last().copied().unwrap_or(0);
        for (most, crowded) in [(most, false), (most.min(CROWDED_SIZE), true)] {
            let trial = planner.choose(index, &plan.case, &[random.u32(most / 4..=most)], crowded);
            plan.trials.push(Trial { seed, ..trial });
        }
    }
    plans
}

/// A value of one of the matrix's axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Value {
    Case(usize),
    Key(Key),
    Payload(bool),
    Pattern(Pattern),
    Size(u32),
    Order(Order),
    WaveWidth(u32),
    Lanes(u32),
    Threads(u32),
    Memory(Memory),
}

struct Planner {
    platform: Platform,
    pairwise: Pairwise<Value>,
    planned: u32,
}

impl Planner {
    /// The trials that are the same every night.
    fn fixed(&mut self, index: usize, case: &Case) -> Vec<Trial> {
        let wave_width = self.platform.wave_widths()[0];
        let single = |size, blocks, threads| Trial {
            seed: 0,
            number: 0,
            size,
            shape: Shape { segments: 1, blocks, threads, wave_width, lanes: wave_width },
            order: Order::Ascending,
            memory: Memory::Device,
            timed_repeats: 0,
        };
        match case.purpose {
            Purpose::Basic(order) => {
                let threads = if case.kernel.scope() == Scope::Thread { 1 } else { 128 };
                vec![Trial { order, memory: Memory::Pinned, ..single(101, 1, threads) }]
            }
            Purpose::Throughput => {
                vec![Trial { timed_repeats: THROUGHPUT_REPEATS, ..single(THROUGHPUT_KEYS, 256, 1024) }]
            }
            Purpose::Huge => vec![single(HUGE_KEYS, 256, 1024)],
            Purpose::Matrix => {
                let (always, sometimes) = self.sizes(case.kernel);
                let choices = always.chunks(1).chain([&sometimes[..]]).filter(|sizes| !sizes.is_empty());
                choices.map(|sizes| self.choose(index, case, sizes, false)).collect()
            }
        }
    }

    /// The sizes that every case of a kernel has, and those of which it has one.
    fn sizes(&self, kernel: Kernel) -> (Vec<u32>, Vec<u32>) {
        let reach = kernel.reach(self.platform == Platform::Emulator);
        let fits = |size: &u32| self.platform.wave_widths().iter().any(|&width| holds(kernel, width, *size));
        SIZES
            .into_iter()
            .filter(|&size| size <= reach.sometimes)
            .filter(fits)
            .partition(|&size| size <= reach.always)
    }

    /// A trial of one of these sizes, whose other values are those that have been tried least.
    fn choose(&mut self, index: usize, case: &Case, sizes: &[u32], crowded: bool) -> Trial {
        let (platform, kernel, key) = (self.platform, case.kernel, case.item.key);
        let given = [
            Value::Case(index),
            Value::Key(key),
            Value::Payload(case.item.payload),
            Value::Pattern(case.pattern),
        ];
        let mut row = self.pairwise.row(&given);

        let size = row.choose(Value::Size, sizes);
        let order = row.choose(Value::Order, kernel.orders(key, case.pattern));
        let widths = platform.wave_widths().into_iter().filter(|&width| holds(kernel, width, size));
        let wave_width = row.choose(Value::WaveWidth, &widths.collect_vec());
        let lanes = match kernel.scope() {
            Scope::Wave => {
                let groups = LANE_GROUPS.into_iter().filter(|lanes| (size..=wave_width).contains(lanes));
                row.choose(Value::Lanes, &groups.collect_vec())
            }
            _ => wave_width,
        };
        let threads = row.choose(Value::Threads, &block_sizes(platform, case, size, wave_width));

        let one_block = Shape { segments: 1, blocks: 1, threads, wave_width, lanes };
        let shape = spread(platform, kernel, size, crowded, one_block);
        let is_light = size * shape.segments <= PINNED_KEYS && gpu_steps(case, size, threads) <= GPU_STEPS;
        let memory = match platform {
            Platform::Gpu { .. } if is_light => row.choose(Value::Memory, &[Memory::Device, Memory::Pinned]),
            _ => Memory::Device,
        };
        self.planned += 1;
        Trial { seed: 0, number: self.planned, size, shape, order, memory, timed_repeats: 0 }
    }
}

impl Platform {
    fn wave_widths(self) -> Vec<u32> {
        match self {
            Self::Emulator => vec![32, 64],
            Self::Gpu { wave_width } => vec![wave_width],
        }
    }
}

/// Whether a kernel can sort a segment of this size with waves of this width.
fn holds(kernel: Kernel, wave_width: u32, size: u32) -> bool {
    kernel.scope() != Scope::Wave || size <= wave_width
}

/// The block sizes that a kernel allows and that are quick, or else the quickest.
fn block_sizes(platform: Platform, case: &Case, size: u32, wave_width: u32) -> Vec<u32> {
    let scope = case.kernel.scope();
    let allowed = BLOCK_SIZES.into_iter().filter(|threads| match scope {
        Scope::Thread | Scope::Block => true,
        // Ballots and shuffles need whole waves.
        Scope::Wave | Scope::Grid => threads % wave_width == 0,
        Scope::Library => *threads == 1,
    });
    let excess = |&threads: &u32| match platform {
        Platform::Gpu { .. } => gpu_steps(case, size, threads).saturating_sub(GPU_STEPS),
        Platform::Emulator if scope == Scope::Thread => 0,
        // However long a sort is, one wave is affordable: a lone thread would test no barrier.
        Platform::Emulator => {
            let switches = u64::from(case.kernel.passes(case.item.key, size)) * u64::from(threads);
            if threads <= 32 { 0 } else { switches.saturating_sub(EMULATOR_SWITCHES) }
        }
    };
    allowed.min_set_by_key(excess)
}

/// Roughly how many steps the busiest thread takes.
fn gpu_steps(case: &Case, size: u32, threads: u32) -> u64 {
    let keys_per_thread = match case.kernel.scope() {
        Scope::Thread => size,
        Scope::Block => size.div_ceil(threads),
        Scope::Wave => 1,
        Scope::Grid | Scope::Library => size.div_ceil(threads * MANY_BLOCKS),
    };
    u64::from(case.kernel.passes(case.item.key, size)) * u64::from(keys_per_thread)
}

/// Repeats a sort over several blocks, of which the last is not full, as far as that is cheap.
fn spread(platform: Platform, kernel: Kernel, size: u32, crowded: bool, shape: Shape) -> Shape {
    if kernel.sorts_one_array() {
        // A crowded grid leaves most waves with nothing to do, and the others with one round.
        let keys_per_thread = if crowded { 1 } else { 3 };
        let blocks = size.div_ceil(keys_per_thread * shape.threads).clamp(1, MANY_BLOCKS);
        return Shape { blocks, ..shape };
    }
    let (blocks, keys) = match platform {
        Platform::Emulator => (2, 1 << 8),
        Platform::Gpu { .. } if crowded => (MANY_BLOCKS, MANY_BLOCKS * CROWDED_SIZE),
        Platform::Gpu { .. } => (3, 1 << 12),
    };
    let per_block = match kernel.scope() {
        Scope::Thread => shape.threads,
        Scope::Wave => shape.threads / shape.lanes,
        _ => 1,
    };
    let segments = (keys / size.max(1)).clamp(1, (blocks - 1) * per_block + 1);
    Shape { segments, blocks: segments.div_ceil(per_block), ..shape }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const H100: Platform = Platform::Gpu { wave_width: 32 };

    fn matrix(kernel: Kernel, platform: Platform, seed: u32) -> Vec<Plan> {
        plan(kernel, platform, seed).into_iter().filter(|plan| plan.case.purpose == Purpose::Matrix).collect()
    }

    #[test]
    fn every_two_values_of_different_axes_meet() {
        let mut met = HashSet::new();
        for Plan { case, trials } in matrix(Kernel::BlockBitonic, H100, 1) {
            for trial in trials.iter().filter(|trial| trial.seed == 0) {
                let row = [
                    Value::Key(case.item.key),
                    Value::Payload(case.item.payload),
                    Value::Pattern(case.pattern),
                    Value::Size(trial.size),
                    Value::Order(trial.order),
                    Value::Threads(trial.shape.threads),
                    Value::Memory(trial.memory),
                ];
                met.extend(row.into_iter().array_combinations().map(|[a, b]| (a, b)));
            }
        }
        let axes = [
            Key::ALL.map(Value::Key).to_vec(),
            [false, true].map(Value::Payload).to_vec(),
            Pattern::FOR_ANY_KEY.map(Value::Pattern).to_vec(),
            SIZES.into_iter().filter(|&size| size <= 2048).map(Value::Size).collect(),
            [Order::NoComparator, Order::Ascending, Order::Descending, Order::Window]
                .map(Value::Order)
                .to_vec(),
            BLOCK_SIZES.map(Value::Threads).to_vec(),
            [Memory::Device, Memory::Pinned].map(Value::Memory).to_vec(),
        ];
        let pairs = axes.iter().array_combinations().flat_map(|[a, b]| a.iter().cartesian_product(b));
        let too_slow = |pair: &_| {
            matches!(pair, (Value::Size(127..), Value::Threads(1)) | (Value::Size(2048), Value::Threads(32)))
        };
        let missed = pairs.map(|(&a, &b)| (a, b)).filter(|pair| !met.contains(pair) && !too_slow(pair));
        assert_eq!(missed.collect_vec(), []);
    }

    #[test]
    fn each_key_meets_each_size_within_a_kernels_reach() {
        for kernel in Kernel::ALL.into_iter().filter(|&kernel| kernel != Kernel::WaveBitonic) {
            for (key, plans) in
                matrix(kernel, H100, 1).into_iter().into_group_map_by(|plan| plan.case.item.key)
            {
                let sizes: HashSet<_> =
                    plans.iter().flat_map(|plan| &plan.trials).map(|trial| trial.size).collect();
                let mut wanted = SIZES.into_iter().filter(|&size| size <= kernel.reach(false).sometimes);
                assert_eq!(wanted.find(|size| !sizes.contains(size)), None, "{kernel:?} {key:?}");
            }
        }
    }

    #[test]
    fn the_seed_changes_two_trials_of_a_case_and_one_of_those_fills_the_gpu() {
        let [monday, tuesday] = [1, 2].map(|seed| matrix(Kernel::BlockOddEven, H100, seed));
        for (monday, tuesday) in monday.iter().zip(&tuesday) {
            let changed = monday.trials.iter().zip(&tuesday.trials).filter(|(a, b)| a != b).collect_vec();
            assert_eq!(changed.len(), 2);
            assert_eq!(changed[1].0.shape.blocks, MANY_BLOCKS);
            assert_ne!(changed[1].0.input(&monday.case).keys, changed[1].1.input(&tuesday.case).keys);
        }
    }

    #[test]
    fn a_gpu_gets_its_own_wave_width_and_each_emulated_case_gets_both() {
        let gpu = [32, 64].map(|wave_width| (Platform::Gpu { wave_width }, vec![wave_width]));
        for (platform, widths) in gpu.into_iter().chain([(Platform::Emulator, vec![32, 64])]) {
            for plan in
                [Kernel::WaveBitonic, Kernel::DeviceRadix].map(|kernel| matrix(kernel, platform, 1)).concat()
            {
                let shapes = || plan.trials.iter().map(|trial| trial.shape);
                assert_eq!(shapes().map(|shape| shape.wave_width).unique().sorted().collect_vec(), widths);
                assert!(shapes().all(|shape| shape.threads % shape.wave_width == 0));
            }
        }
    }
}
