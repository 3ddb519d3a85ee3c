//! `litmus check`, `emit`, `generate` and `table`.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use clap::{Args, Subcommand, ValueEnum};
use futures::TryStreamExt;
use gpusweep_litmus::{Backend, emit, incantation_tables};
use gpusweep_litmus_model::{Breadth, ErrorKind, Model, Test, generate, parse, report};
use gpusweep_proto::ListResultsRequest;

use super::{results::PlaceArgs, runs::RunArg};
use crate::{
    client::{self, FarmArgs},
    exit::{Error, Exit},
    output::{notice, print, print_json},
};

/// No test comes near this size.
const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Subcommand)]
pub(crate) enum Litmus {
    /// Print the final states that a memory model permits, as herd7 does. Needs no GPU
    Check(Check),
    /// Print the C++ program that runs a test
    Emit(Emit),
    /// Write generated tests as .litmus files
    Generate(Generate),
    /// Print the incantation tables of a run that had `mode = "table"`
    Table(Table),
}

#[derive(Args)]
pub(crate) struct Check {
    /// Tests in the PTX or GPU_PTX dialect
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The memory model
    #[arg(long, value_enum, default_value_t = ModelArg::Ptx)]
    model: ModelArg,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
pub(crate) struct Emit {
    /// A test in the PTX or GPU_PTX dialect
    file: PathBuf,
    /// What the program is for
    #[arg(long, value_enum, default_value_t = BackendArg::Cuda)]
    backend: BackendArg,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
pub(crate) struct Generate {
    /// The folder to write to. A file that is there already is never replaced
    #[arg(default_value = "litmus-tests")]
    dir: PathBuf,
    /// Which tests
    #[arg(long, value_enum, default_value_t = SetArg::Generated)]
    set: SetArg,
}

#[derive(Args)]
pub(crate) struct Table {
    #[command(flatten)]
    run: RunArg,
    #[command(flatten)]
    place: PlaceArgs,
    #[command(flatten)]
    farm: FarmArgs,
}

#[derive(Args)]
struct Reading {
    /// What a .cg access is taken for
    #[arg(long, value_enum, default_value_t = CgArg::Weak)]
    cg: CgArg,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModelArg {
    /// NVIDIA's
    Ptx,
    /// Scoped C++, which judges AMD GPUs and the host
    Cpp,
}

#[derive(Clone, Copy, ValueEnum)]
enum BackendArg {
    Cuda,
    Hip,
    Host,
}

#[derive(Clone, Copy, ValueEnum)]
enum SetArg {
    /// The 14 shapes, relaxed, release/acquire and fenced, in three placements
    Classic,
    /// With more fences, scopes and placements
    Generated,
    /// With weak accesses and one-sided orderings too
    Full,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum CgArg {
    /// A weak access, as in today's PTX
    Weak,
    /// .relaxed.gpu, as the tests of 2015 meant it
    Relaxed,
}

/// Why a file gave no answer: `BadInput` if it is wrong, `Incomplete` if it is beyond gpusweep.
struct Unanswered(Exit, String);

impl Unanswered {
    fn tell(self) -> Exit {
        let word = if self.0 == Exit::BadInput { "error" } else { "skipped" };
        notice(format_args!("{word}: {}", self.1));
        self.0
    }

    fn beyond(path: &Path, why: impl std::fmt::Display) -> Self {
        Self(Exit::Incomplete, format!("{}: {why}", path.display()))
    }
}

impl Litmus {
    pub(super) async fn execute(self) -> Result<Exit, Error> {
        match self {
            Self::Check(verb) => verb.execute(),
            Self::Emit(verb) => verb.execute(),
            Self::Generate(verb) => verb.execute(),
            Self::Table(verb) => verb.execute().await,
        }
    }
}

impl Reading {
    fn read(&self, path: &Path) -> Result<Test, Unanswered> {
        let name = path.display();
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        let size =
            read.map_err(|error| Unanswered(Exit::BadInput, format!("cannot read {name}: {error}")))?;
        if size as u64 > MAX_FILE_BYTES {
            return Err(Unanswered(
                Exit::BadInput,
                format!("{name} is larger than {} MiB", MAX_FILE_BYTES >> 20),
            ));
        }
        let test = parse(&String::from_utf8_lossy(&bytes)).map_err(|error| {
            let exit =
                if matches!(error.kind, ErrorKind::Syntax(_)) { Exit::BadInput } else { Exit::Incomplete };
            Unanswered(exit, format!("{name}:{}:{}: {}", error.line, error.column, error.kind))
        })?;
        Ok(if self.cg == CgArg::Relaxed { test.with_cg_as_relaxed() } else { test })
    }
}

impl Check {
    /// One file's trouble does not stop the others.
    fn execute(self) -> Result<Exit, Error> {
        let model = match self.model {
            ModelArg::Ptx => Model::Ptx,
            ModelArg::Cpp => Model::ScopedCpp,
        };
        let mut exits = Vec::new();
        for path in &self.files {
            let judge = |test| report(&test, model).map_err(|refusal| Unanswered::beyond(path, refusal));
            match self.reading.read(path).and_then(judge) {
                Ok(report) => print(report)?,
                Err(unanswered) => exits.push(unanswered.tell()),
            }
        }
        Ok(exits.into_iter().min_by_key(|&exit| exit as u8).unwrap_or(Exit::Success))
    }
}

impl Emit {
    fn execute(self) -> Result<Exit, Error> {
        let backend = match self.backend {
            BackendArg::Cuda => Backend::Cuda,
            BackendArg::Hip => Backend::Hip,
            BackendArg::Host => Backend::Host,
        };
        let program = |test| emit(&test, backend).map_err(|why| Unanswered::beyond(&self.file, why));
        match self.reading.read(&self.file).and_then(program) {
            Ok(source) => Ok(print(source.trim_end()).map(|()| Exit::Success)?),
            Err(unanswered) => Ok(unanswered.tell()),
        }
    }
}

impl Generate {
    fn execute(self) -> Result<Exit, Error> {
        let tests = generate(match self.set {
            SetArg::Classic => Breadth::Classic,
            SetArg::Generated => Breadth::Generated,
            SetArg::Full => Breadth::Full,
        });
        fs::create_dir_all(&self.dir).map_err(Error::writing(&self.dir))?;
        for test in &tests {
            let path = self.dir.join(format!("{}.litmus", test.name));
            write_unless_there(&path, &test.to_string()).map_err(Error::writing(&path))?;
        }
        print(format_args!("{} tests are in {}", tests.len(), self.dir.display()))?;
        Ok(Exit::Success)
    }
}

fn write_unless_there(path: &Path, text: &str) -> io::Result<()> {
    match File::create_new(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            let same = fs::read(path)? == text.as_bytes();
            same.ok_or_else(|| io::Error::other("it holds something else; name another folder"))
        }
        file => file?.write_all(text.as_bytes()),
    }
}

impl Table {
    async fn execute(self) -> Result<Exit, Error> {
        let PlaceArgs { suite, target } = self.place;
        let (run, mut results) = (self.farm.with(async |farm| {
            let run = self.run.get(&mut farm.client).await?.id;
            let request = ListResultsRequest { run: run.clone(), suite, target, ..Default::default() };
            Ok((run, client::list(&farm.client, request).try_collect::<Vec<_>>().await?))
        }))
        .await?;
        results.retain(gpusweep_litmus::is_table_cell);
        if results.is_empty() {
            return Err(Error::Usage(format!(
                "run {run:.8} has no table; run a sweep whose litmus suite has `mode = \"table\"`"
            )));
        }
        if self.farm.json {
            results.iter().try_for_each(print_json)?;
        } else {
            print(incantation_tables(&results).trim_end())?;
        }
        Ok(Exit::Success)
    }
}
