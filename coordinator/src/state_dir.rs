//! The state folder: its layout, and the guards that keep it to one process.

use std::{
    fmt,
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    process,
};

use gpusweep_shared::credentials::{SOCKET, STATE_MARK};
use serde::{Deserialize, Serialize};

use crate::scheduler::Mode;

const OWNER: &str = "gpusweep.owner";
const FOLDERS: [&str; 5] = [STORE, "runs", "sources", "incoming", "credentials"];

pub(crate) const STORE: &str = "store";

pub(crate) const CONFIG: &str = "coordinator.toml";

/// The folders that a backup has besides the store.
pub(crate) const FILE_FOLDERS: [&str; 3] = ["runs", "sources", "credentials"];

/// Why a state folder cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum StateError {
    /// It cannot be created or read.
    #[error("cannot use {} as the state folder: {cause}; choose another with --state", path.display())]
    Unusable {
        /// The folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A query was made of a folder in which nothing has run.
    #[error("{} holds no gpusweep state; start with `gpusweep run`, or name a folder with --state or a farm with --credentials", .0.display())]
    Missing(PathBuf),
    /// It holds something of the user's under one of our names.
    #[error("{} was not made by gpusweep; choose an empty folder with --state", .0.display())]
    Occupied(PathBuf),
    /// Another process of this host has it.
    #[error("{} is in use by {owner}; {}", path.display(), owner.remedy())]
    InUse {
        /// The folder.
        path: PathBuf,
        /// The process.
        owner: Owner,
    },
    /// Whatever this user wrote there, its owner could not read.
    #[error("{} belongs to user {owner}; run this as that user, such as with `sudo -u '#{owner}'`", path.display())]
    OtherUser {
        /// The folder.
        path: PathBuf,
        /// The user's number.
        owner: u32,
    },
    /// Another process has it for a moment.
    #[error("{} is in use by another gpusweep command; try again", .0.display())]
    Busy(PathBuf),
    /// A process of another host has it, or died with it.
    #[error("{} belongs to {owner}; if that has ended for certain, add --take-over", path.display())]
    OtherHost {
        /// The folder.
        path: PathBuf,
        /// The process.
        owner: Owner,
    },
}

/// The process that has a state folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct Owner {
    host: String,
    process: u32,
    command: Verb,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Coordinator,
    Run,
    Query,
}

impl Owner {
    fn remedy(&self) -> &'static str {
        match self.command {
            Verb::Coordinator => "use `gpusweep submit`, stop it, or choose another folder with --state",
            Verb::Run | Verb::Query => "wait for it, or choose another folder with --state",
        }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.command {
            Verb::Coordinator => "a coordinator",
            Verb::Run => "a `gpusweep run`",
            Verb::Query => "a query",
        };
        write!(f, "{what} (process {} on {})", self.process, self.host)
    }
}

/// This machine's name.
pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// A state folder that this process has to itself until the value is dropped.
///
/// `flock` keeps out other processes, and ends with its own. On NFS, Lustre and GPFS it may not
/// reach other hosts, so an owner file keeps those out.
#[derive(Debug)]
pub struct StateDir {
    root: PathBuf,
    pub(crate) mode: Mode,
    _lock: File,
}

impl StateDir {
    /// Takes a folder, and creates it unless it is for a query. Never waits.
    pub fn acquire(root: &Path, mode: Mode, take_over: bool) -> Result<Self, StateError> {
        let unusable = |cause| StateError::Unusable { path: root.to_owned(), cause };
        let root = std::path::absolute(root).map_err(unusable)?;
        let mut private = DirBuilder::new();
        private.recursive(true).mode(0o700);
        let mut ours = FOLDERS.iter().chain(&[SOCKET, OWNER]).map(|name| root.join(name));
        // In this order, because a process that starts beside us makes the mark first.
        let taken = ours.find(|path| path.exists());
        if !root.join(STATE_MARK).try_exists().map_err(unusable)? {
            if mode == Mode::Offline {
                return Err(StateError::Missing(root));
            } else if let Some(path) = taken {
                return Err(StateError::Occupied(path));
            }
            private.create(&root).map_err(unusable)?;
        }

        let lock = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(root.join(STATE_MARK))
            .map_err(unusable)?;
        let user = lock.metadata().map_err(unusable)?.uid();
        if user != 0 && rustix::process::geteuid().is_root() {
            return Err(StateError::OtherUser { path: root, owner: user });
        }
        let locked = lock.try_lock();
        let owner_file = root.join(OWNER);
        let owner = fs::read_to_string(&owner_file).ok().and_then(|text| toml::from_str::<Owner>(&text).ok());
        match (locked, owner) {
            (Err(TryLockError::Error(cause)), _) => return Err(unusable(cause)),
            (Err(_), Some(owner)) if owner.command != Verb::Query => {
                return Err(StateError::InUse { path: root, owner });
            }
            (Err(_), _) => return Err(StateError::Busy(root)),
            (Ok(()), Some(owner)) if owner.host != host_name() && !take_over => {
                return Err(StateError::OtherHost { path: root, owner });
            }
            (Ok(()), _) if owner_file.exists() => fs::remove_file(&owner_file).map_err(unusable)?,
            (Ok(()), _) => {}
        }
        claim(&root, &mode).map_err(|cause| match cause.kind() {
            io::ErrorKind::AlreadyExists => StateError::Busy(root.clone()),
            _ => unusable(cause),
        })?;

        let state = Self { root, mode, _lock: lock };
        // What a dead process was receiving, and its socket.
        let _ = fs::remove_dir_all(state.incoming());
        let _ = fs::remove_file(state.socket());
        FOLDERS.iter().try_for_each(|name| private.create(state.root.join(name))).map_err(unusable)?;
        Ok(state)
    }

    /// The folder itself.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.root.join(SOCKET)
    }

    pub(crate) fn store(&self) -> PathBuf {
        self.root.join(STORE)
    }

    pub(crate) fn runs(&self) -> PathBuf {
        self.root.join("runs")
    }

    pub(crate) fn sources(&self) -> PathBuf {
        self.root.join("sources")
    }

    /// For downloads that are under way.
    pub(crate) fn incoming(&self) -> PathBuf {
        self.root.join("incoming")
    }

    /// The folder with the authority's certificate and a file for each role.
    pub fn credentials(&self) -> PathBuf {
        self.root.join("credentials")
    }
}

impl Drop for StateDir {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.socket());
        let _ = fs::remove_file(self.root.join(OWNER));
    }
}

/// Creates the owner file, whole, unless another host has just done so.
fn claim(root: &Path, mode: &Mode) -> io::Result<()> {
    let command = match mode {
        Mode::Farm => Verb::Coordinator,
        Mode::Local(_) => Verb::Run,
        Mode::Offline => Verb::Query,
    };
    let owner = toml::to_string(&Owner { host: host_name(), process: process::id(), command });
    let mut file = tempfile::NamedTempFile::new_in(root)?;
    file.write_all(owner.map_err(io::Error::other)?.as_bytes())?;
    file.persist_noclobber(root.join(OWNER))?;
    Ok(())
}

/// Creates a new file, readable by its owner alone.
pub(crate) fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// Replaces a file, readable by its owner alone, in one step that outlasts a power cut.
pub(crate) fn write_durably(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_folder(folder)
}

/// Makes the names in a folder outlast a power cut.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    #[test]
    fn a_second_process_is_told_who_has_the_folder() {
        let folder = tempfile::tempdir().unwrap();
        let first = StateDir::acquire(folder.path(), Mode::Farm, false).unwrap();
        let error = StateDir::acquire(folder.path(), Mode::Farm, true).unwrap_err().to_string();
        assert!(error.contains(&format!("a coordinator (process {}", process::id())), "{error}");
        drop(first);
        StateDir::acquire(folder.path(), Mode::Offline, false).unwrap();
    }

    #[test]
    fn another_hosts_folder_is_taken_only_when_asked() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(STATE_MARK), "").unwrap();
        fs::write(folder.path().join(OWNER), "host = 'elsewhere'\nprocess = 7\ncommand = 'run'").unwrap();
        let refused = StateDir::acquire(folder.path(), Mode::Farm, false);
        assert_matches!(refused, Err(StateError::OtherHost { .. }));
        StateDir::acquire(folder.path(), Mode::Farm, true).unwrap();
    }

    #[test]
    fn a_users_own_files_are_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("incoming")).unwrap();
        fs::write(folder.path().join("incoming/thesis.tex"), "").unwrap();
        assert_matches!(StateDir::acquire(folder.path(), Mode::Farm, false), Err(StateError::Occupied(_)));
        assert!(folder.path().join("incoming/thesis.tex").exists());
    }
}
