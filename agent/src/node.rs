//! What a node has to offer: each of its GPU models with each toolchain that works on it.

mod diagnosis;
mod offering;
mod trial;

use std::{collections::BTreeSet, sync::Arc};

use futures::future::join_all;
use gpusweep_proto::{Inventory, ToolchainKind};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::sleep;

pub use self::diagnosis::Diagnosis;
use self::{diagnosis::Finding, trial::Trial};
pub(crate) use self::{
    diagnosis::language_name,
    offering::{Offering, Platform},
};
use crate::{
    config::Config,
    device::Device,
    environment::own_variables,
    gpu::{self, NoSuchGpu},
    scratch::ScratchError,
    toolchain::{Candidate, preset},
    workshop::Workshop,
};

/// Toolchains that have never worked are tried ever more rarely, but once in this many intervals.
const RAREST_RETRIAL: u64 = 64;

/// A kind of toolchain, wanted for a platform.
type Need = (Platform, ToolchainKind);

/// A machine whose GPUs and toolchains have been found and tried.
pub struct Node {
    devices: Vec<Arc<Device>>,
    config: Config,
    offerings: Mutex<Vec<Arc<Offering>>>,
    /// From the trials at the start.
    findings: Vec<Finding>,
    /// Last, so that the scratch folder outlives the folders in it.
    pub(crate) workshop: Workshop,
}

/// Why a node cannot be used at all.
#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    /// There is no scratch folder.
    #[error(transparent)]
    Scratch(#[from] ScratchError),
    /// The configuration asks for GPUs that are not there.
    #[error(transparent)]
    Gpus(#[from] NoSuchGpu),
}

impl Node {
    /// Finds the GPUs, and tries the toolchains of these kinds on them, all at once.
    ///
    /// Targets that need no toolchain are always offered.
    pub async fn discover(config: Config, kinds: &[ToolchainKind]) -> Result<Self, NodeError> {
        let variables = own_variables();
        let workshop = Workshop::new(&config, &variables)?;
        let gpus = gpu::survey(&config, &variables).await?;
        let devices: Vec<_> =
            gpus.into_iter().map(|gpu| Arc::new(Device::new(gpu, config.runs_per_gpu))).collect();
        let platforms = Platform::all(&devices, config.host);

        let kinds: BTreeSet<_> = kinds.iter().copied().filter(|&kind| kind != ToolchainKind::None).collect();
        let needs = platforms.iter().cloned().cartesian_product(kinds.iter().copied()).collect_vec();
        let (tried, findings) = hold_trials(&workshop, &config, &needs).await;
        let bare = platforms.iter().map(|platform| Offering::bare(&workshop, platform));
        let offerings = Mutex::new(bare.chain(tried).map(Arc::new).collect());
        Ok(Self { devices, config, offerings, findings, workshop })
    }

    /// Keeps examining what is out of use, so that a mended node needs no restart. It never ends.
    pub(crate) async fn tend(&self) {
        let interval = self.config.health_interval.0;
        let gpus = self.devices.iter().map(|device| device.tend(&self.workshop, interval));
        tokio::join!(join_all(gpus.collect_vec()), self.tend_toolchains());
    }

    async fn tend_toolchains(&self) {
        let usable_gpus = || self.devices.iter().filter(|device| device.problem().is_none()).count();
        let mut usable = usable_gpus();
        for round in 1..=u64::MAX {
            sleep(self.config.health_interval.0).await;
            let offerings = self.offerings.lock().clone();
            for offering in &offerings {
                offering.reexamine(&self.workshop).await;
            }
            let before = std::mem::replace(&mut usable, usable_gpus());
            if usable > before || round.is_power_of_two() || round.is_multiple_of(RAREST_RETRIAL) {
                self.retry_unmet_needs(&offerings).await;
            }
        }
    }

    /// Holds the trials again wherever no toolchain has worked so far.
    async fn retry_unmet_needs(&self, offerings: &[Arc<Offering>]) {
        let by_need = offerings.iter().into_group_map_by(|it| (it.platform.name(), it.kind));
        for rivals in by_need.into_values().collect_vec() {
            let need = (rivals[0].platform.clone(), rivals[0].kind);
            if rivals.iter().all(|rival| rival.problem.is_some()) && need.0.fault().is_none() {
                let (tried, _) = hold_trials(&self.workshop, &self.config, &[need]).await;
                let mut offerings = self.offerings.lock();
                offerings.retain(|offering| !rivals.iter().any(|rival| Arc::ptr_eq(rival, offering)));
                offerings.extend(tried.into_iter().map(Arc::new));
            }
        }
    }

    /// What it has to offer now.
    pub fn inventory(&self) -> Inventory {
        let disk = self.workshop.scratch.problem();
        Inventory {
            cpu_slots: self.workshop.cpu.count() as u32,
            gpus: self.devices.iter().map(|device| device.info()).collect(),
            offers: self.offerings.lock().iter().map(|offering| offering.offer(disk.as_deref())).collect(),
        }
    }

    /// Whether its configuration keeps it off some of the GPUs that it is granted.
    pub(crate) fn passes_over_gpus(&self) -> bool {
        self.config.gpus.is_some() || !self.config.exclude_gpus.0.is_empty()
    }

    /// What works, what does not, and how to mend it.
    pub fn diagnosis(&self) -> Diagnosis {
        Diagnosis { inventory: self.inventory(), findings: self.findings.clone() }
    }

    pub(crate) fn offering(&self, target: &str, kind: ToolchainKind) -> Option<Arc<Offering>> {
        self.offerings
            .lock()
            .iter()
            .find(|offering| offering.name == target && offering.kind == kind)
            .cloned()
    }
}

/// Tries every toolchain that could meet a need. Each need gets an offering, if only a broken one.
async fn hold_trials(workshop: &Workshop, config: &Config, needs: &[Need]) -> (Vec<Offering>, Vec<Finding>) {
    let candidates = candidates(workshop, config, needs).await;
    let contests = needs.iter().map(|(platform, kind)| {
        let entrants = entrants(&candidates, platform, *kind).into_iter();
        join_all(entrants.map(|candidate| Trial::hold(workshop, candidate, platform, *kind)).collect_vec())
    });
    let contests = join_all(contests.collect_vec()).await;

    let (mut offerings, mut findings) = (Vec::new(), Vec::new());
    for ((platform, kind), trials) in needs.iter().zip(&contests) {
        let winners = winners(trials);
        if winners.is_empty() {
            offerings.push(Offering::lacking(workshop, platform, *kind));
        }
        offerings.extend(winners.iter().map(|trial| trial.adopt()));
        let is_offered = |trial| winners.iter().any(|&winner| std::ptr::eq(winner, trial));
        findings.extend(trials.iter().map(|trial| Finding::new(trial, is_offered(trial))));
    }
    (offerings, findings)
}

/// The toolchains that could meet some need: the site's first, then each family's newest first.
async fn candidates(workshop: &Workshop, config: &Config, needs: &[Need]) -> Vec<Candidate> {
    let families: BTreeSet<_> = needs
        .iter()
        .flat_map(|(platform, kind)| preset::families(*kind, platform.vendor()))
        .copied()
        .collect();
    let sites = config.toolchains.iter().filter(|site| families.contains(&site.family));
    let defined =
        sites.map(|site| Candidate::defined(workshop, site, config.module_command.as_deref())).collect_vec();
    let found = families.iter().map(|&family| Candidate::on_path(workshop, family)).collect_vec();
    let (defined, found) = tokio::join!(join_all(defined), join_all(found));
    defined.into_iter().chain(found.into_iter().flatten()).collect()
}

/// The candidates for one need. A site's definition replaces all others of its name.
fn entrants<'a>(candidates: &'a [Candidate], platform: &Platform, kind: ToolchainKind) -> Vec<&'a Candidate> {
    let mut entrants = Vec::<&Candidate>::new();
    for candidate in candidates {
        let fits = preset::families(kind, platform.vendor()).contains(&candidate.family)
            && candidate.site.as_ref().is_none_or(|site| site.is_for(platform.name()))
            && trial::languages(candidate, kind).next().is_some();
        if fits && !entrants.iter().any(|earlier| earlier.site.is_some() && earlier.name == candidate.name) {
            entrants.push(candidate);
        }
    }
    entrants
}

/// Of each name the first that works, or else the first.
///
/// A compiler that merely lies on the `PATH` is offered as broken only if nothing else works:
/// most nodes have a GCC that was never meant to offload.
fn winners<'a, 'b>(trials: &'a [Trial<'b>]) -> Vec<&'a Trial<'b>> {
    let some_work = trials.iter().any(Trial::works);
    let namesakes = trials.chunk_by(|a, b| a.candidate.name == b.candidate.name);
    let best = namesakes.filter_map(|trials| trials.iter().find(|trial| trial.works()).or(trials.first()));
    best.filter(|trial| trial.works() || trial.candidate.site.is_some() || !some_work).collect()
}
