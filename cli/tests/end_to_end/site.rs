//! A temporary folder in which a test plays a site: files, commands and daemons.

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    thread,
    time::{Duration, Instant},
};

use gpusweep_proto::{Agent, CaseResult, Run};
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Site {
    folder: TempDir,
}

/// A command that has ended.
pub(crate) struct Ended {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// A process that is killed when the test ends.
pub(crate) struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Site {
    pub(crate) fn new() -> Self {
        let site = Self { folder: TempDir::with_prefix("site é ").expect("a temporary folder") };
        fs::create_dir(site.path("tmp")).expect("a folder for scratch");
        site
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().expect("it is in a folder")).expect("its folder can be made");
        fs::write(path, content).expect("it can be written");
    }

    pub(crate) fn script(&self, name: &str, body: &str) {
        self.write(name, format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).expect("it is ours");
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// An OpenACC test in the V&V format, with a sub-test that returns each expression.
    pub(crate) fn openacc_test(&self, name: &str, results: &[&str]) {
        let mut text = "#include <stdlib.h>\n#include <unistd.h>\n".to_owned();
        let mut calls = String::new();
        for (number, result) in (1..).zip(results) {
            text += &format!(
                "#ifndef T{number}\n//T{number}:parallel,V:1.0-2.7\nint test{number}() {{\n    int x = 0;\n    \
                 #pragma acc parallel copy(x)\n    x = 1;\n    return x != 1 || ({result});\n}}\n#endif\n"
            );
            calls += &format!(
                "#ifndef T{number}\n    if (test{number}()) failcode += 1 << {};\n#endif\n",
                number - 1
            );
        }
        self.write(
            name,
            format!("{text}int main() {{\n    int failcode = 0;\n{calls}    return failcode;\n}}\n"),
        );
    }

    /// An OpenACC test that makes the file `started`, and passes once there is a file `go`.
    pub(crate) fn waiting_test(&self, name: &str) {
        let [started, go] = ["started", "go"].map(|name| self.path(name).display().to_string());
        let waits = format!(r#"system("touch '{started}'; until [ -e '{go}' ]; do sleep 0.05; done")"#);
        self.openacc_test(name, &[&waits]);
    }

    /// An agent's configuration that shows it no GPU of this machine, only AMD GPUs of these device ids.
    pub(crate) fn node(&self, name: &str, amd_gpus: &[u32], more: &str) {
        for (index, device) in (1u64..).zip(amd_gpus) {
            let id = name.bytes().fold(index, |id, byte| id.wrapping_mul(31).wrapping_add(byte.into()));
            let properties = format!(
                "simd_count 416\nsimd_per_cu 4\nwave_front_size 64\ngfx_target_version 90010\nvendor_id 4098\n\
                 device_id {device}\nlocation_id {}\ndomain 0\nunique_id {id}\n",
                index << 8
            );
            self.write(&format!("{name}.kfd/topology/nodes/{index}/properties"), properties);
        }
        self.write(
            &format!("{name}.toml"),
            format!("nvml = '{name}.nvml/library'\npci = 'no-pci'\nkfd = '{name}.kfd'\n{more}"),
        );
    }

    /// Like [`Site::node`], with one NVIDIA GPU that a stand-in for NVML reports.
    pub(crate) fn nvidia_node(&self, name: &str, product: &str) {
        self.node(name, &[], "");
        self.write(&format!("{name}.nvml/gpus"), format!("GPU-{name};{product};9.0\n"));
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../agent/tests/stand_ins/nvml.c");
        let built = self
            .command("gcc")
            .args(["-shared", "-fPIC", source, "-o", &format!("{name}.nvml/library")])
            .output();
        Ended::from(built.expect("gcc starts")).exits(0);
    }

    /// A program, in this folder, with the state folder `state` and no GPU settings of the caller's.
    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command
            .env("GPUSWEEP_STATE", self.path("state"))
            .env("TMPDIR", self.path("tmp"))
            .env("SITE", self.folder.path());
        for name in ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "SLURM_JOB_ID"] {
            command.env_remove(name);
        }
        command
    }

    /// gpusweep, with arguments as a shell would split them.
    pub(crate) fn gpusweep(&self, arguments: &str) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_gpusweep"));
        command.args(shlex::split(arguments).expect("the quotes match"));
        command
    }

    pub(crate) fn run(&self, arguments: &str) -> Ended {
        let mut bounded = self.command("timeout");
        let command = self.gpusweep(arguments);
        bounded.args(["--signal=KILL", "5m"]).arg(command.get_program()).args(command.get_args());
        bounded.output().expect("gpusweep starts").into()
    }

    pub(crate) fn spawn(&self, log: &str, mut command: Command) -> Daemon {
        let log = self.path(&format!("{log}.log"));
        let file = File::create(&log).expect("a log can be made");
        let child =
            command.stdout(file.try_clone().expect("it is open")).stderr(file).spawn().expect("it starts");
        Daemon { child, log }
    }

    /// A coordinator on loopback, at the port that it had before if there was one.
    pub(crate) fn coordinator(&self, more: &str) -> Daemon {
        let address = self.credential("agent", "address").unwrap_or_else(|| "127.0.0.1:0".into());
        let daemon =
            self.spawn("coordinator", self.gpusweep(&format!("coordinator --listen {address} {more}")));
        wait_until("the coordinator listens", || daemon.log().contains("grpcurl"));
        daemon
    }

    /// An agent with the configuration that [`Site::node`] wrote, once it is connected.
    pub(crate) fn agent(&self, name: &str) -> Daemon {
        let arguments =
            format!("agent --credentials state/credentials/agent.toml --name {name} --config {name}.toml");
        let daemon = self.spawn(name, self.gpusweep(&arguments));
        self.await_agent(name, true);
        daemon
    }

    pub(crate) fn await_agent(&self, name: &str, connected: bool) {
        wait_until("the agent comes or goes", || {
            self.json::<Agent>("agents")
                .iter()
                .any(|agent| agent.name == name && agent.connected == connected)
        });
    }

    pub(crate) fn credential(&self, role: &str, key: &str) -> Option<String> {
        let file: toml::Table = self.read(&format!("state/credentials/{role}.toml")).parse().ok()?;
        Some(file.get(key)?.as_str()?.to_owned())
    }

    /// The lines that a command prints with `--json`.
    pub(crate) fn json<T: DeserializeOwned>(&self, arguments: &str) -> Vec<T> {
        json_lines(&self.run(&format!("{arguments} --json")).exits(0).stdout)
    }

    pub(crate) fn latest(&self) -> Run {
        self.json("status").remove(0)
    }

    /// The latest run's results, each as `CASE TARGET OUTCOME`.
    pub(crate) fn outcomes(&self) -> Vec<String> {
        let line = |result: CaseResult| format!("{} {} {}", result.case, result.target, result.outcome());
        self.json("results").into_iter().map(line).collect()
    }
}

pub(crate) fn json_lines<T: DeserializeOwned>(text: &str) -> Vec<T> {
    text.lines().map(|line| serde_json::from_str(line).expect("it is the API's JSON")).collect()
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(25));
    }
}

impl From<Output> for Ended {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).expect("it prints UTF-8");
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ended {
    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }
}

impl Daemon {
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.id() as i32).expect("it is positive"), signal)
            .expect("it has not been reaped");
    }

    /// Waits for its end.
    pub(crate) fn ended(mut self) -> Ended {
        wait_until("the process ends", || self.child.try_wait().is_ok_and(|status| status.is_some()));
        let status = self.child.wait().ok().and_then(|status| status.code()).unwrap_or(-1);
        Ended { status, stdout: self.log(), stderr: String::new() }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- {}\n{}", self.log.display(), self.log());
        }
    }
}
