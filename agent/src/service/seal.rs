//! Notices when a test changes the sources that other tests read.
//!
//! Making them read-only would not stop root, and would pass on to the copies that tests build in.

use std::{
    collections::{HashMap, HashSet},
    ffi::{OsStr, OsString},
    io,
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use walkdir::WalkDir;

/// Holds an event with the longest name.
const BUFFER_BYTES: usize = 1024;

pub(super) struct Seal {
    events: OwnedFd,
    /// The first names in each watched folder. New ones, such as Python's caches, do no harm.
    names: HashMap<i32, HashSet<OsString>>,
    breach: Option<String>,
}

impl Seal {
    pub(super) fn new(root: &Path) -> io::Result<Self> {
        let events = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?;
        let changes = WatchFlags::MODIFY | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
        let mut names = HashMap::new();
        for folder in WalkDir::new(root).into_iter().filter_entry(|entry| entry.file_type().is_dir()) {
            // The walk's own error does not show its cause.
            let folder = folder
                .map_err(|error| error.into_io_error().unwrap_or(io::ErrorKind::Other.into()))?
                .into_path();
            let entries = folder.read_dir()?.map(|entry| Ok(entry?.file_name()));
            names.insert(inotify::add_watch(&events, &folder, changes)?, entries.collect::<io::Result<_>>()?);
        }
        Ok(Self { events, names, breach: None })
    }

    /// What was changed first, if anything has been.
    pub(super) fn breach(&mut self) -> Option<&str> {
        let mut buffer = [MaybeUninit::uninit(); BUFFER_BYTES];
        let mut events = inotify::Reader::new(&self.events, &mut buffer);
        while self.breach.is_none()
            && let Ok(event) = events.next()
        {
            let is_original = |name| self.names.get(&event.wd()).is_some_and(|names| names.contains(name));
            self.breach = match event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())) {
                Some(name) => is_original(name).then(|| name.display().to_string()),
                None if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => Some("many files".into()),
                None => Some("a folder".into()),
            };
        }
        self.breach.as_deref()
    }
}
