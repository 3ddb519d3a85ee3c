//! Which physical threads play a test's threads.

use gpusweep_litmus_model::{LocationId, Space, Test, Thread};
use itertools::{AllEqualValueError, Itertools};

use crate::backend::Platform;

/// A thread's place within a group of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seat {
    pub cta: u32,
    /// Its warp, among those of its CTA.
    pub warp: u32,
    /// Its rank among the threads of its warp.
    pub member: u32,
}

/// A test's scope tree and shared memory, as the harness lays them out.
#[derive(Clone, Debug)]
pub(crate) struct Seating {
    pub seats: Vec<Seat>,
    /// For each location in shared memory, the thread that initialises it and records its final value.
    pub keepers: Vec<Option<usize>>,
}

impl Seating {
    /// On the host every thread has a processor of its own, and all memory is alike.
    pub(crate) fn new(test: &Test, platform: Platform) -> Self {
        if platform.is_host() {
            let seats = (0..).zip(&test.threads).map(|(cta, _)| Seat { cta, warp: 0, member: 0 }).collect();
            return Self { seats, keepers: vec![None; test.locations.len()] };
        }
        let places = test.threads.iter().map(|thread| thread.place).collect_vec();
        let seats = places.iter().enumerate().map(|(index, place)| {
            let warps = places.iter().filter(|other| other.cta == place.cta).map(|other| other.warp).unique();
            Seat {
                cta: place.cta as u32,
                warp: warps.take_while(|&warp| warp != place.warp).count() as u32,
                member: places[..index].iter().filter(|other| other.warp == place.warp).count() as u32,
            }
        });
        let keepers = test.locations.iter().enumerate().map(|(id, location)| {
            let first_user = test.threads.iter().position(|thread| accesses(thread, id));
            first_user.filter(|_| location.space == Space::Shared)
        });
        Self { seats: seats.collect(), keepers: keepers.collect() }
    }

    pub(crate) fn ctas(&self) -> u32 {
        self.extent(|seat| seat.cta)
    }

    pub(crate) fn warps_per_cta(&self) -> u32 {
        self.extent(|seat| seat.warp)
    }

    pub(crate) fn threads_per_warp(&self) -> u32 {
        self.extent(|seat| seat.member)
    }

    /// The warps of all CTAs.
    pub(crate) fn warps(&self) -> usize {
        self.seats.iter().filter(|seat| seat.member == 0).count()
    }

    pub(crate) fn is_shared(&self, location: LocationId) -> bool {
        self.keepers[location].is_some()
    }

    fn extent(&self, coordinate: impl Fn(&Seat) -> u32) -> u32 {
        self.seats.iter().map(coordinate).max().unwrap_or(0) + 1
    }
}

fn accesses(thread: &Thread, location: LocationId) -> bool {
    thread.code.iter().filter_map(|step| step.address()).any(|address| address.location == location)
}

/// A test's placement in words, as the incantation table's `Config` line gives it.
pub(crate) fn configuration(test: &Test) -> String {
    let places = || test.threads.iter().map(|thread| thread.place);
    let threads = if places().map(|place| place.cta).all_unique() {
        "All threads in different CTAs"
    } else if places().map(|place| place.warp).all_equal() {
        "All threads in one warp"
    } else if places().map(|place| place.cta).all_equal() && places().map(|place| place.warp).all_unique() {
        "All threads in different warps of one CTA"
    } else {
        "Mixed placement"
    };
    let memory = match test.locations.iter().map(|location| location.space).all_equal_value() {
        Ok(Space::Global) | Err(AllEqualValueError(None)) => "global",
        Ok(Space::Shared) => "shared",
        Err(AllEqualValueError(Some(_))) => "global and shared",
    };
    format!("{threads}, {memory} memory")
}
