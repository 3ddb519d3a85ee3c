//! Runs a batch system's commands, and tells a refusal from an outage.

use std::{env, ffi::OsStr, io, process::Stdio, time::Duration};

use gpusweep_shared::selection::matches;
use itertools::Itertools;
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

use super::BatchError;

const PATIENCE: Duration = Duration::from_secs(60);

/// A pilot must inherit no grant of GPUs, and is no part of the coordinator's systemd unit.
const ALWAYS_WITHHELD: [&str; 3] = ["*_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "NOTIFY_SOCKET"];

pub(super) struct Commands {
    /// Patterns of the variables that they must not see.
    pub(super) withheld: &'static [&'static str],
    /// Pieces of their messages that say nothing against a request.
    pub(super) outages: &'static [&'static str],
}

impl Commands {
    /// Gives what the command printed.
    pub(super) async fn call(
        &self,
        program: &str,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
        input: &str,
    ) -> Result<String, BatchError> {
        let mut command = Command::new(program);
        for (name, _) in env::vars_os() {
            if ALWAYS_WITHHELD
                .iter()
                .chain(self.withheld)
                .any(|pattern| matches(pattern, &name.to_string_lossy()))
            {
                command.env_remove(name);
            }
        }
        // In a group of its own, because Ctrl-C must not cut off a submission or a cancellation.
        command.args(arguments).process_group(0).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let finished = async {
            let mut child = command.spawn()?;
            if let Some(mut stdin) = child.stdin.take() {
                // A command that does not read says why.
                let _ = stdin.write_all(input.as_bytes()).await;
            }
            child.wait_with_output().await
        };
        match timeout(PATIENCE, finished).await {
            Ok(Ok(output)) if output.status.success() => Ok(String::from_utf8_lossy_owned(output.stdout)),
            Ok(Ok(output)) => {
                let message = String::from_utf8_lossy(&output.stderr).lines().map(str::trim).join("; ");
                let is_outage = self.outages.iter().any(|piece| message.contains(piece));
                Err(if is_outage { BatchError::Unavailable(message) } else { BatchError::Refused(message) })
            }
            Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => Err(BatchError::Refused(format!(
                "`{program}` is not on the PATH; use a host that can submit jobs"
            ))),
            Ok(Err(error)) => Err(BatchError::Unavailable(format!("cannot run {program}: {error}"))),
            Err(_) => Err(BatchError::Unavailable(format!("{program} gave no answer in {PATIENCE:?}"))),
        }
    }
}
