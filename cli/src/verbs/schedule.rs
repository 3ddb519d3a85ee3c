//! `schedule add`, `list`, `pause`, `resume` and `remove`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use futures::TryStreamExt;
use gpusweep_proto::{ListSchedulesRequest, PauseScheduleRequest, RemoveScheduleRequest, Schedule};
use itertools::Itertools;

use crate::{
    client::{self, Client, FarmArgs},
    exit::{Error, Exit},
    output::{notice, status},
    submission::{Submission, SweepArgs, warn_of},
};

#[derive(Args)]
pub(crate) struct Schedules {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    farm: FarmArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Run a sweep at the times of its `schedule`, in place of any schedule of the same name
    Add {
        /// The sweep file
        #[arg(value_name = "SWEEP.toml")]
        file: PathBuf,
    },
    /// List the schedules
    List,
    /// Keep a schedule from firing
    Pause(Named),
    /// Let a paused schedule fire again
    Resume(Named),
    /// Remove a schedule. Its runs stay
    Remove(Named),
}

#[derive(Args)]
struct Named {
    /// The sweep's name
    name: String,
}

impl Schedules {
    pub(super) async fn execute(self) -> Result<Exit, Error> {
        let removed = match &self.action {
            Action::Remove(Named { name }) => Some(format!("Removed the schedule of {name}. Its runs stay.")),
            _ => None,
        };
        let schedules = (self.farm.with(async |farm| {
            if farm.stand_in.is_some() && matches!(self.action, Action::Add { .. } | Action::Resume(_)) {
                notice("No coordinator is running. Schedules fire only while one is.");
            }
            self.action.perform(&mut farm.client).await
        }))
        .await?;
        self.farm.answer(&schedules, |schedules| removed.unwrap_or_else(|| status::schedules(schedules)))
    }
}

impl Action {
    async fn perform(self, client: &mut Client) -> Result<Vec<Schedule>, Error> {
        let one = match self {
            Self::Add { file } => {
                let request = Submission::prepare(Some(&file), SweepArgs::default())?.upload(client).await?;
                let paths = request.paths().cloned().collect_vec();
                let added = client.add_schedule(request).await?;
                warn_of(&added.get_ref().warnings, "gpusweep schedule add --json");
                let snapshots = paths.iter().filter(|path| !added.get_ref().live.contains(path)).join(", ");
                if !snapshots.is_empty() {
                    notice(format_args!("Add the sweep again after any change to: {snapshots}"));
                }
                added
            }
            Self::Pause(Named { name }) => {
                client.pause_schedule(PauseScheduleRequest { name, resume: false }).await?
            }
            Self::Resume(Named { name }) => {
                client.pause_schedule(PauseScheduleRequest { name, resume: true }).await?
            }
            Self::Remove(Named { name }) => client.remove_schedule(RemoveScheduleRequest { name }).await?,
            Self::List => return client::list(client, ListSchedulesRequest::default()).try_collect().await,
        };
        Ok(vec![one.into_inner()])
    }
}
