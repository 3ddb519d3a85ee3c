//! The report files of `run` and `submit --wait`.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::PathBuf,
};

use clap::{
    Args,
    builder::{PathBufValueParser, TypedValueParser},
};
use futures::TryStreamExt;
use gpusweep_proto::{CompareRequest, ListResultsRequest, Run};
use gpusweep_site::Report;

use super::{
    junit::{self, Junit},
    summary::Summary,
    write_json,
};
use crate::{
    client::{self, Client},
    exit::{Error, Exit},
    suites,
};

#[derive(Args, Debug, Default)]
pub(crate) struct ReportArgs {
    /// Write each result to this file, as a line of JSON
    #[arg(long, value_name = "FILE", value_parser = report_path())]
    jsonl: Option<PathBuf>,
    /// Write the results to this file as JUnit XML
    #[arg(long, value_name = "FILE", value_parser = report_path())]
    junit: Option<PathBuf>,
    /// Write the results into this folder as a static site
    #[arg(long, value_name = "DIR")]
    html: Option<PathBuf>,
}

/// With its own file's name forgotten, as in `run --junit nightly.toml`, a report would overwrite the sweep.
fn report_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match path.extension() {
        Some(extension) if extension == "toml" => {
            Err("this is the file to write, so it cannot be a .toml file")
        }
        _ => Ok(path),
    })
}

/// The report files, open from before the run so that a wrong path costs no night.
#[derive(Default)]
pub(crate) struct Reports {
    jsonl: Option<ReportFile>,
    junit: Option<ReportFile>,
    html: Option<Report>,
}

struct ReportFile {
    path: PathBuf,
    file: BufWriter<File>,
    /// Its device and inode, unless it is no plain file or is one of our own outputs, which may be somebody's log.
    plain: Option<(u64, u64)>,
}

impl ReportArgs {
    pub(crate) fn any(&self) -> bool {
        self.jsonl.is_some() || self.junit.is_some() || self.html.is_some()
    }

    /// With `withdraw`, old reports go at once, so that none passes for that of a run which fails to start.
    pub(crate) fn open(self, withdraw: bool) -> Result<Reports, Error> {
        let open = |path: Option<PathBuf>, opening| {
            path.map(|path| ReportFile::open(path, withdraw.then_some(opening))).transpose()
        };
        let (jsonl, junit) = (open(self.jsonl, r#"{"suite":"#), open(self.junit, junit::OPENING));
        let mut html = self.html.as_deref().map(Report::open).transpose()?;
        html.as_mut().filter(|_| withdraw).map(Report::withdraw).transpose()?;
        // Only now, so that one wrong path spares no other report.
        let (jsonl, junit) = (jsonl?, junit?);
        if let Some((one, other)) = jsonl.as_ref().zip(junit.as_ref())
            && one.plain.is_some()
            && one.plain == other.plain
        {
            return Err(Error::Usage("--jsonl and --junit name the same file".into()));
        }
        Ok(Reports { jsonl, junit, html })
    }
}

impl ReportFile {
    /// Empties it if it has this opening of our reports. Other content may be there by a mistake in the command line.
    fn open(path: PathBuf, opening: Option<&str>) -> Result<Self, Error> {
        let file = File::options().append(true).create(true).open(&path).map_err(Error::writing(&path))?;
        let outputs = [plain_file(io::stdout()), plain_file(io::stderr())];
        let plain = plain_file(&file).filter(|own| !outputs.contains(&Some(*own)));
        let mut report = Self { path, file: BufWriter::new(file), plain };
        let start = |bytes| io::read_to_string(File::open(&report.path)?.take(bytes as u64));
        if plain.is_some()
            && opening.is_some_and(|opening| start(opening.len()).is_ok_and(|it| it == opening))
        {
            report.clear()?;
        }
        Ok(report)
    }

    fn clear(&mut self) -> Result<(), Error> {
        if self.plain.is_some() { self.write(|file| file.get_ref().set_len(0)) } else { Ok(()) }
    }

    fn write(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<(), Error> {
        write(&mut self.file).map_err(Error::writing(&self.path))
    }
}

fn plain_file(file: impl AsFd) -> Option<(u64, u64)> {
    let metadata = File::from(file.as_fd().try_clone_to_owned().ok()?).metadata().ok()?;
    metadata.is_file().then(|| (metadata.dev(), metadata.ino()))
}

impl Reports {
    /// Empties the files, whatever they hold, once a run has begun.
    pub(crate) fn clear(&mut self) -> Result<(), Error> {
        self.html.as_mut().map(Report::withdraw).transpose()?;
        self.jsonl.iter_mut().chain(&mut self.junit).try_for_each(ReportFile::clear)
    }

    /// Writes the files of a run, and gives its summary and exit status.
    pub(crate) async fn write(mut self, client: &Client, run: &Run) -> Result<(String, Exit), Error> {
        let mut summary = Summary::new(run, &suites::all());
        let mut junit = Junit::default();
        let mut results =
            client::list(client, ListResultsRequest { run: run.id.clone(), ..Default::default() });
        while let Some(result) = results.try_next().await? {
            summary.add(&result);
            if let Some(report) = &mut self.jsonl {
                report.write(|file| write_json(file, &result))?;
            }
            if self.junit.is_some() {
                junit.add(&result);
            }
        }
        if let Some(report) = &mut self.junit {
            report.write(|file| junit.write(run, file))?;
        }
        self.jsonl.iter_mut().chain(&mut self.junit).try_for_each(|report| report.write(Write::flush))?;
        if let Some(report) = self.html {
            report.write(client.clone(), &suites::all(), run).await?;
        }
        let request = CompareRequest { run: run.id.clone(), ..Default::default() };
        Ok((summary.render(run, client.clone().get_comparison(request).await?.get_ref()), Exit::of(run)))
    }
}
