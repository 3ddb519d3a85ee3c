//! A report's folder, which may hold other people's files too.
//!
//! Each file of a report starts with a comment that has its own name in it. No other file is
//! replaced or removed, not even a renamed copy of one of ours.

use std::{
    collections::BTreeSet,
    fs::{self, File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use super::ReportError;

/// The files that every report has. The others have a number in their names.
const ALWAYS: [&str; 10] = [
    "index.html",
    "runs.html",
    "fleet.html",
    "run.html",
    "changes.html",
    "results.html",
    "case.html",
    "results.js",
    "report.js",
    "site.css",
];

#[derive(Debug)]
pub(super) struct Folder {
    path: PathBuf,
    written: BTreeSet<String>,
}

impl Folder {
    pub(super) fn open(path: &Path) -> Result<Self, ReportError> {
        let folder = Self { path: path.to_owned(), written: BTreeSet::new() };
        fs::create_dir_all(path).and_then(|()| folder.draft()).map_err(writing(path))?;
        ALWAYS.iter().try_for_each(|name| folder.claim(name).map(drop))?;
        Ok(folder)
    }

    /// A web server never sees half a file.
    pub(super) fn write(&mut self, name: &str, text: &str) -> Result<(), ReportError> {
        let path = self.claim(name)?;
        let write = |mut draft: NamedTempFile| {
            [&mark(name), text].iter().try_for_each(|part| draft.write_all(part.as_bytes()))?;
            Ok(draft.persist(&path)?)
        };
        self.draft().and_then(write).map_err(writing(&path))?;
        self.written.insert(name.to_owned());
        Ok(())
    }

    /// Writes a file only in the place of one of an earlier report.
    pub(super) fn replace(&mut self, name: &str, text: &str) -> Result<(), ReportError> {
        if self.is_ours(name) { self.write(name, text) } else { Ok(()) }
    }

    /// Removes what is left of earlier reports.
    pub(super) fn finish(self) -> Result<PathBuf, ReportError> {
        for entry in fs::read_dir(&self.path).map_err(writing(&self.path))? {
            let entry = entry.map_err(writing(&self.path))?;
            if entry
                .file_name()
                .to_str()
                .is_some_and(|name| !self.written.contains(name) && self.is_ours(name))
            {
                fs::remove_file(entry.path()).map_err(writing(&entry.path()))?;
            }
        }
        Ok(self.path)
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        // The umask decides who may read it.
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(&self.path)
    }

    fn claim(&self, name: &str) -> Result<PathBuf, ReportError> {
        let path = self.path.join(name);
        if path.symlink_metadata().is_ok() && !self.is_ours(name) {
            Err(ReportError::Foreign(path))
        } else {
            Ok(path)
        }
    }

    fn is_ours(&self, name: &str) -> bool {
        let (path, mark) = (self.path.join(name), mark(name));
        let mut start = vec![0; mark.len()];
        path.symlink_metadata().is_ok_and(|file| file.is_file())
            && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start == mark.as_bytes()
    }
}

fn mark(name: &str) -> String {
    let (open, close) = if name.ends_with(".html") { ("<!--", "-->") } else { ("/*", "*/") };
    format!("{open} {name} of a gpusweep report; the next report in this folder replaces it {close}\n")
}

fn writing(path: &Path) -> impl FnOnce(io::Error) -> ReportError + use<> {
    let path = path.to_owned();
    |cause| ReportError::Write { path, cause }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    #[test]
    fn a_report_replaces_and_removes_only_the_files_of_earlier_reports() {
        let root = tempfile::tempdir().unwrap();
        let path = |name| root.path().join(name);
        let mut first = Folder::open(root.path()).unwrap();
        ["index.html", "cases-7.js"].iter().try_for_each(|name| first.write(name, "first")).unwrap();
        fs::copy(path("index.html"), path("kept.html")).unwrap();
        fs::write(path("cases-8.js"), "mine").unwrap();

        let mut second = Folder::open(root.path()).unwrap();
        second.write("index.html", "second").unwrap();
        assert_matches!(second.write("cases-8.js", ""), Err(ReportError::Foreign(_)));
        second.finish().unwrap();
        let read = |name| fs::read_to_string(path(name)).unwrap();
        assert!(read("index.html").ends_with("second") && read("kept.html").ends_with("first"));
        assert_eq!((read("cases-8.js").as_str(), path("cases-7.js").exists()), ("mine", false));

        std::os::unix::fs::symlink("nowhere", path("site.css")).unwrap();
        assert_matches!(Folder::open(root.path()), Err(ReportError::Foreign(_)));
    }
}
