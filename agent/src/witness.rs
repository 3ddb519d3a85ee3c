//! Whether a GPU or a compiler was still working after a test had failed on it.
//!
//! One probe speaks for all the failures before it. For a compiler, so does any build that succeeds.

use std::time::Instant;

use gpusweep_shared::workbench::Fault;
use tokio::sync::{Mutex, watch};

#[derive(Default)]
pub(crate) struct Witness {
    record: watch::Sender<Record>,
    /// Held by whoever runs the probe.
    probing: Mutex<()>,
}

#[derive(Default)]
struct Record {
    /// When the latest success began.
    worked: Option<Instant>,
    /// When a probe last failed, and why.
    broke: Option<(Instant, Fault)>,
}

impl Record {
    fn since(&self, failure: Instant) -> Option<Result<(), Fault>> {
        match &self.broke {
            Some((when, fault)) if *when >= failure => Some(Err(fault.clone())),
            _ => (self.worked >= Some(failure)).then_some(Ok(())),
        }
    }
}

impl Witness {
    pub(crate) fn saw_success(&self, began: Instant) {
        self.record.send_modify(|record| record.worked = record.worked.max(Some(began)));
    }

    /// Runs a probe, and takes note of how it went.
    pub(crate) async fn examine(&self, probe: impl Future<Output = Result<(), Fault>>) -> Result<(), Fault> {
        let began = Instant::now();
        let outcome = probe.await;
        match &outcome {
            Ok(()) => self.saw_success(began),
            Err(fault) => {
                self.record.send_modify(|record| record.broke = Some((Instant::now(), fault.clone())))
            }
        }
        outcome
    }

    /// Fails unless something has worked since a failure. When patience runs out, the probe decides.
    pub(crate) async fn confirm(
        &self,
        failure: Instant,
        patience: impl Future<Output = ()>,
        probe: impl Future<Output = Result<(), Fault>>,
    ) -> Result<(), Fault> {
        let mut record = self.record.subscribe();
        let turn = async {
            patience.await;
            self.probing.lock().await
        };
        let _turn = tokio::select! {
            biased;
            _ = record.wait_for(|record| record.since(failure).is_some()) => None,
            turn = turn => Some(turn),
        };
        let known = self.record.borrow().since(failure);
        match known {
            Some(outcome) => outcome,
            None => self.examine(probe).await,
        }
    }

    /// Why the last probe failed, if nothing has worked since.
    pub(crate) fn problem(&self) -> Option<String> {
        let Record { worked, broke } = &*self.record.borrow();
        broke.as_ref().filter(|(when, _)| *worked < Some(*when)).map(|(_, fault)| fault.to_string())
    }
}

#[cfg(test)]
mod tests {
    use std::{
        assert_matches,
        future::{pending, ready},
        pin::pin,
        time::Duration,
    };

    use futures::{FutureExt, future::join_all};

    use super::*;

    #[test]
    fn only_a_success_that_began_after_the_failure_spares_the_probe() {
        let (witness, failure) = (Witness::default(), Instant::now());
        let mut confirmation = pin!(witness.confirm(failure, pending(), pending()));
        witness.saw_success(failure - Duration::from_millis(1));
        assert!(confirmation.as_mut().now_or_never().is_none());
        witness.saw_success(failure + Duration::from_millis(1));
        assert_matches!(confirmation.now_or_never(), Some(Ok(())));
    }

    #[tokio::test]
    async fn one_probe_decides_all_the_failures_before_it() {
        for outcome in [Ok(()), Err(Fault::new("sick"))] {
            let (witness, failure, probes) = (Witness::default(), Instant::now(), std::cell::Cell::new(0));
            let probe = async || {
                probes.set(probes.get() + 1);
                tokio::task::yield_now().await;
                outcome.clone()
            };
            let outcomes = join_all((0..5).map(|_| witness.confirm(failure, ready(()), probe()))).await;
            assert!(outcomes.iter().all(|it| it.is_ok() == outcome.is_ok()));
            assert_eq!((probes.get(), witness.problem().is_some()), (1, outcome.is_err()));
        }
    }
}
