//! One run at a glance.

use askama::Template;
use gpusweep_proto::{Comparison, Run, RunPart, Tally};
use gpusweep_shared::{gaps::Gap, wording};

use super::changes::Groups;
use crate::{
    links::Links,
    standing::{Badge, Standing},
};

/// A run, with what it is seen against.
pub(crate) struct Night {
    pub(crate) run: Run,
    pub(crate) comparison: Result<Comparison, String>,
    /// The runs of its sweep, the latest first.
    pub(crate) nights: Vec<Run>,
}

#[derive(Template)]
#[template(path = "run.html")]
pub(crate) struct RunPage<'a> {
    pub(crate) links: Links<'a>,
    pub(crate) night: &'a Night,
}

#[derive(Template)]
#[template(path = "glance.html")]
pub(super) struct Glance<'a> {
    links: Links<'a>,
    run: &'a Run,
    /// It, and the earlier runs that asked for as much.
    nights: Vec<&'a Run>,
    groups: Groups<'a>,
}

impl<'a> Glance<'a> {
    /// With at most `lines` causes under each heading.
    pub(super) fn new(links: &Links<'a>, night: &'a Night, lines: usize) -> Self {
        let Night { run, comparison, nights } = night;
        let groups = Groups { links: *links, run, comparison, baseline: "", lines };
        let nights = nights.iter().filter(|night| night.id == run.id || night.covers(run));
        Self { links: *links, run, nights: nights.take(21).collect(), groups }
    }

    fn tiles(&self) -> impl Iterator<Item = Tile> {
        Standing::shares(self.run.tally.unwrap_or_default()).into_iter().map(|(standing, count)| {
            let href = self.links.results(&self.run.id, &[("standing", standing.name())]);
            Tile { standing, count, href }
        })
    }
}

struct Tile {
    standing: Standing,
    count: u32,
    href: String,
}

/// How far each suite is on each target.
#[derive(Template)]
#[template(path = "parts.html")]
pub(super) struct Parts<'a> {
    links: Links<'a>,
    run: &'a Run,
}

impl<'a> Parts<'a> {
    pub(super) fn new(links: &Links<'a>, run: &'a Run) -> Self {
        Self { links: *links, run }
    }

    fn shown(&self) -> impl Iterator<Item = &RunPart> {
        self.run.parts.iter().filter(|part| !part.confirming || !self.run.has_ended())
    }
}

/// A tally as a bar.
#[derive(Template)]
#[template(path = "bar.html")]
pub(super) struct Bar(Tally);

impl Bar {
    pub(super) fn new(tally: &Option<Tally>) -> Self {
        Self(tally.unwrap_or_default())
    }

    /// Each with its start and width, of 100 in all. One failure among thousands can still be seen.
    fn segments(&self) -> Vec<(Standing, f64, f64)> {
        let least = f64::from(self.0.total()) / 60.0;
        let shares = Standing::shares(self.0).into_iter().filter(|(_, count)| *count > 0);
        let shares = shares.map(|(standing, count)| (standing, f64::from(count).max(least)));
        let unit = 100.0 / shares.clone().map(|(_, share)| share).sum::<f64>();
        let placed = shares.scan(0.0, |end, (standing, share)| {
            *end += share * unit;
            Some((standing, *end - share * unit, share * unit))
        });
        placed.collect()
    }
}

/// Such as `took 3m 20s`.
pub(super) fn timing(run: &Run) -> String {
    let taken = wording::time_taken(run).map(|time| format!("took {time}"));
    taken.or_else(|| wording::time_left(run)).unwrap_or_else(|| "no estimate yet".to_owned())
}
