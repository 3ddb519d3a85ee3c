//! From a command line to a submitted run.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use clap::Args;
use gpusweep_proto::{Chunk, Run, SubmitRunRequest};
use gpusweep_shared::{
    settings::{COMMAND_LINE, OPTIONS_MARK, SettingsError, SettingsFile},
    source::{CHUNK_BYTES, Location, SourceError, SourceTree, expand_home},
    sweep::Sweep,
};
use itertools::Itertools;

use crate::{client::Client, exit::Error, output::notice, suites};

const MAX_WARNINGS: usize = 5;

/// What to run, besides the sweep file.
#[derive(Args, Debug, Default, PartialEq)]
pub(crate) struct SweepArgs {
    /// A suite to run, with its built-in tests or those of a folder, archive or git URL
    #[arg(long = "suite", value_name = "KIND[=SOURCE]")]
    suites: Vec<String>,
    /// A key for each --suite, as in a sweep file: --set 'tags=data & async'
    #[arg(long = "set", value_name = "KEY=VALUE", requires = "suites")]
    settings: Vec<String>,
    /// Run only the cases that match: --only 'parallel_loop*'
    #[arg(long, value_name = "PATTERN")]
    only: Vec<String>,
    /// Run on the targets that match, such as h100/gcc or host
    #[arg(long = "target", value_name = "PATTERN")]
    targets: Vec<String>,
    /// The expected-failures file, in place of the sweep's
    #[arg(long, value_name = "FILE")]
    expected: Option<PathBuf>,
    /// The random seed [default: a new one]
    #[arg(long)]
    seed: Option<u32>,
}

/// A sweep and the snapshots of its local sources.
pub(crate) struct Submission {
    name: String,
    request: SubmitRunRequest,
    archives: BTreeMap<String, Vec<u8>>,
}

impl Submission {
    /// Reads everything that is on this machine. With no file and no `--suite`, it takes every built-in suite.
    pub(crate) fn prepare(path: Option<&Path>, args: SweepArgs) -> Result<Self, Error> {
        let SweepArgs { suites, settings, only, targets, expected, seed } = args;
        let file = sweep_file(path, suites, &settings)?;
        let mut scratch = String::new();
        let sweep = Sweep::skim(&file, &mut scratch)?;
        let base = path.and_then(Path::parent).unwrap_or(Path::new(""));
        let archives = pack_folders(&file, &sweep, base)?;
        let mut files = BTreeMap::new();
        for (name, span) in sweep.files() {
            let named = SettingsFile::read(&base.join(expand_home(name, &home())))
                .map_err(|error| file.error_at(span, error))?;
            files.insert(name.to_owned(), named.text().to_owned());
        }
        let expected = expected.as_deref().map(SettingsFile::read).transpose()?;
        files.extend(expected.as_ref().map(|file| (file.name().to_owned(), file.text().to_owned())));
        let request = SubmitRunRequest {
            sweep: file.text().to_owned(),
            file_name: file.name().to_owned(),
            folder: std::path::absolute(base.join("."))?.display().to_string(),
            home: home(),
            expected: expected.map(|file| file.name().to_owned()).unwrap_or_default(),
            uploads: BTreeMap::new(),
            files,
            targets,
            only,
            seed,
        };
        Ok(Self { name: sweep.name.clone(), archives, request })
    }

    /// What is known beforehand of its run.
    pub(crate) fn outline(&self) -> Run {
        let SubmitRunRequest { only, targets, .. } = &self.request;
        Run { sweep: self.name.clone(), only: only.clone(), targets: targets.clone(), ..Run::default() }
    }

    /// Hands over the snapshots, and gives the request that refers to them.
    pub(crate) async fn upload(mut self, client: &mut Client) -> Result<SubmitRunRequest, Error> {
        for (folder, archive) in self.archives {
            let chunks =
                archive.chunks(CHUNK_BYTES).map(|data| Chunk { data: data.to_vec().into() }).collect_vec();
            let stored = client.upload_source(futures::stream::iter(chunks)).await?;
            self.request.uploads.insert(folder, stored.into_inner().digest);
        }
        Ok(self.request)
    }

    pub(crate) async fn submit(self, client: &mut Client) -> Result<Run, Error> {
        let request = self.upload(client).await?;
        let run = client.submit_run(request).await?.into_inner();
        warn_of(&run.warnings, "gpusweep status --json");
        Ok(run)
    }
}

/// Shows the first few warnings, and names the command that shows them all.
pub(crate) fn warn_of(warnings: &[String], command: &str) {
    warnings.iter().take(MAX_WARNINGS).for_each(|warning| notice(format_args!("warning: {warning}")));
    if warnings.len() > MAX_WARNINGS {
        notice(format_args!("warning: there are more, which `{command}` shows"));
    }
}

/// The text of the sweep: the file, if there is one, and then a `[[suite]]` for each `--suite`.
fn sweep_file(
    path: Option<&Path>,
    mut named: Vec<String>,
    settings: &[String],
) -> Result<SettingsFile, Error> {
    let (name, mut text) = match path.map(SettingsFile::read).transpose()? {
        Some(file) if named.is_empty() => return Ok(file),
        Some(file) => (file.name().to_owned(), format!("{}\n{OPTIONS_MARK}", file.text())),
        None => {
            let sweep = toml::Value::from(sweep_name(&named, settings));
            (COMMAND_LINE.to_owned(), format!("{OPTIONS_MARK}name = {sweep}\n"))
        }
    };
    if named.is_empty() {
        let all = suites::all();
        let built_in = all.iter().filter(|suite| suite.built_in().is_some());
        named.extend(built_in.map(|suite| suite.kind().to_owned()));
    }
    for suite in &named {
        text += &suite_table(suite, settings, path.is_some())?;
    }
    Ok(SettingsFile::new(&name, &text))
}

/// A snapshot of each local folder that a sweep has as a source, by its name there.
fn pack_folders(
    file: &SettingsFile,
    sweep: &Sweep,
    base: &Path,
) -> Result<BTreeMap<String, Vec<u8>>, SettingsError> {
    let mut archives = BTreeMap::new();
    for source in sweep.suites.iter().filter_map(|suite| suite.source.as_ref()) {
        if let Location::Folder(folder) = source.get_ref()
            && !archives.contains_key(folder)
        {
            let packed =
                SourceTree::from_path(&base.join(expand_home(folder, &home()))).and_then(|tree| tree.pack());
            let archive = packed.map_err(|error| {
                file.error_at(
                    source.span(),
                    format_args!("cannot read the sources: {error}{}", remedy(&error)),
                )
            })?;
            archives.insert(folder.clone(), archive);
        }
    }
    Ok(archives)
}

/// A name that is the same each time that the same suites are run from the same places.
fn sweep_name(suites: &[String], settings: &[String]) -> String {
    let name_of = |suite: &String| match suite.split_once('=') {
        Some((kind, source)) => {
            let shown = Location::try_from(source.to_owned())
                .map(|location| location.to_string())
                .unwrap_or_default();
            format!("{kind}={:.40}", shown.trim_end_matches('/').rsplit('/').next().unwrap_or_default())
        }
        None => suite.clone(),
    };
    let name = if suites.is_empty() { "built-in".to_owned() } else { suites.iter().map(name_of).join("+") };
    let name = [&name].into_iter().chain(settings).join(" ").replace(char::is_control, " ");
    name[..name.floor_char_boundary(200)].to_owned()
}

/// The `[[suite]]` that a `--suite` stands for.
fn suite_table(suite: &str, settings: &[String], after_a_file: bool) -> Result<String, Error> {
    let (kind, source) = suite.split_once('=').map_or((suite, None), |(kind, source)| (kind, Some(source)));
    let mut keys = toml::Table::from_iter([("kind".to_owned(), kind.into())]);
    if let Some(source) = source {
        let source = match Location::try_from(source.to_owned()) {
            // A file's folders start from the file, and this one starts from here.
            Ok(Location::Folder(folder)) if after_a_file => {
                std::path::absolute(expand_home(&folder, &home()))?.display().to_string()
            }
            _ => source.to_owned(),
        };
        keys.insert("source".into(), source.into());
    }
    for setting in settings {
        let (key, value) = setting
            .split_once('=')
            .ok_or_else(|| Error::Usage(format!("--set takes KEY=VALUE, not `{setting}`")))?;
        keys.insert(key.trim().into(), value.trim().parse().unwrap_or_else(|_| value.into()));
    }
    Ok(toml::Table::from_iter([("suite".to_owned(), vec![keys].into())]).to_string())
}

fn home() -> String {
    std::env::home_dir().unwrap_or_default().display().to_string()
}

fn remedy(error: &SourceError) -> &'static str {
    match error {
        SourceError::File { .. } => {
            "; name a folder (relative to the sweep file, if there is one), an archive or a URL"
        }
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_become_a_suite_table_whatever_they_hold() {
        let settings = ["tags=data & \"async\"".to_owned(), "single=false".to_owned()];
        let table: toml::Table =
            suite_table("openacc=my \"tests\"", &settings, false).unwrap().parse().unwrap();
        let suite = &table["suite"][0];
        assert_eq!(suite["source"].as_str(), Some("my \"tests\""));
        assert_eq!(suite["tags"].as_str(), Some("data & \"async\""));
        assert_eq!(suite["single"].as_bool(), Some(false));
    }

    #[test]
    fn an_error_in_an_option_cites_no_line_of_any_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "[[suite]]\nkind = 'litmus'").unwrap();
        for path in [None, Some(file.path())] {
            let text = sweep_file(path, vec!["sort".into()], &["timeout=10".into()]).unwrap();
            let error = Sweep::parse(&text).unwrap_err().to_string();
            assert!(error.starts_with("command line: expected a time"), "{error}");
            assert!(error.ends_with("\n    timeout = 10"), "{error}");
        }
    }

    #[test]
    fn a_sweep_without_a_file_is_named_after_its_suites() {
        let suites = ["openacc=https://me:secret@example.org/vv.tgz?key=1".to_owned(), "sort".to_owned()];
        assert_eq!(sweep_name(&suites, &[]), "openacc=vv.tgz+sort");
    }
}
