//! The real binary, as users run it: real processes, real compilers, real grpcurl.

mod access;
mod bad_input;
mod browser;
mod chaos;
mod data;
mod exchange;
mod farm;
mod guide;
mod hostile;
mod litmus;
mod local;
mod network;
mod nights;
mod paging;
mod reports;
mod schedules;
mod selection;
mod site;
mod slurm;
mod sources;
mod web_server;
