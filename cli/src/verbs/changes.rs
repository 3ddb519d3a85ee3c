//! `diff` and `history`.

use std::io::{self, BufWriter, Write};

use clap::Args;
use futures::{StreamExt, TryStreamExt};
use gpusweep_coordinator::describe;
use gpusweep_proto::{CompareRequest, Comparison, FindingKind, GetRunRequest, ListHistoryRequest};
use gpusweep_shared::gaps::is_complete;

use super::results::PlaceArgs;
use crate::{
    client::{self, Client, Farm, FarmArgs},
    exit::{Error, Exit},
    output::{changes, notice_gaps, print, write_json},
};

#[derive(Args)]
pub(crate) struct Diff {
    /// A run to compare with its sweep's earlier results, or two runs: the earlier, then the later [default: the latest run]
    #[arg(value_name = "RUN", num_args = 0..=2)]
    runs: Vec<String>,
    /// Compare two targets, such as h100/gcc and h100/nvhpc
    #[arg(long, num_args = 2, value_names = ["FROM", "TO"])]
    targets: Vec<String>,
    /// List each case, not a line for each cause
    #[arg(long)]
    cases: bool,
    #[command(flatten)]
    farm: FarmArgs,
}

impl Diff {
    /// As with `diff`, status 1 tells of a difference that matters: a failure that is new.
    pub(super) async fn execute(mut self) -> Result<Exit, Error> {
        let mut request = CompareRequest {
            run: self.runs.pop().unwrap_or_default(),
            baseline: self.runs.pop().unwrap_or_default(),
            target: self.targets.pop().unwrap_or_default(),
            baseline_target: self.targets.pop().unwrap_or_default(),
            ..CompareRequest::default()
        };
        (self.farm.with(async |farm| {
            let mut run = farm.client.get_run(GetRunRequest { run: request.run.clone() }).await?.into_inner();
            run.parts.retain(|part| {
                request.target.is_empty()
                    || [&request.target, &request.baseline_target].contains(&&part.target)
            });
            request.run.clone_from(&run.id);
            let comparison = farm.client.get_comparison(request.clone()).await?.into_inner();
            notice_gaps(&run);
            let exit = if comparison.groups.iter().any(|group| group.kind() == FindingKind::NewFailure) {
                Exit::Failures
            } else if !is_complete(&run) {
                Exit::Incomplete
            } else {
                Exit::Success
            };
            exit.after(self.show(&farm.client, request, &comparison).await)
        }))
        .await
    }

    async fn show(
        &self,
        client: &Client,
        request: CompareRequest,
        comparison: &Comparison,
    ) -> Result<(), Error> {
        let title = changes::title(comparison, &request);
        let mut findings = client::list(client, request);
        if self.farm.json {
            let mut out = BufWriter::new(io::stdout());
            while let Some(finding) = findings.try_next().await? {
                write_json(&mut out, &finding)?;
            }
            out.flush()?;
        } else if comparison.groups.is_empty() {
            print(format_args!("{title} Nothing has changed, and nothing fails unexpectedly."))?;
        } else if self.cases {
            print(format_args!("{title}\n\n{}", changes::findings(findings.try_collect().await?)))?;
        } else {
            let lines = describe(&comparison.groups, usize::MAX);
            print(format_args!("{title}\n\n{lines}{}", changes::left_out(comparison)))?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub(crate) struct History {
    /// The case's name, or a pattern
    case: String,
    #[command(flatten)]
    place: PlaceArgs,
    /// Only the runs of this sweep
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    sweep: String,
    /// The most results to show
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    farm: FarmArgs,
}

impl History {
    pub(super) async fn execute(self) -> Result<Exit, Error> {
        let Self { case, place: PlaceArgs { suite, target }, sweep, limit, farm } = self;
        let request =
            ListHistoryRequest { case, suite, target, sweep, page_size: limit, page_token: String::new() };
        let fetch = async |farm: &mut Farm| {
            client::list(&farm.client, request.clone()).take(limit as usize).try_collect().await
        };
        let entries: Vec<_> = farm.with(fetch).await?;
        if entries.is_empty() {
            return Err(Error::Usage(format!(
                "no run has a result for `{}`; `gpusweep results` lists the cases",
                request.case
            )));
        }
        farm.answer(&entries, changes::history)
    }
}
