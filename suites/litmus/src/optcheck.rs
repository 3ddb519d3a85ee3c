//! Checks that the machine code still holds the test: each access, in order, with its scope and fences.
//!
//! An access is found by its [`Tag`]. A fence is looked for between the accesses on either side of it.

mod amdgcn;
mod sass;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::LazyLock};

use gpusweep_litmus_model::{Instruction, Order, Scope, Test};
use gpusweep_shared::target::{GpuModel, Vendor};
use itertools::Itertools;
use regex::Regex;

use crate::{code::Tag, experiment::Subject};

/// The mangled name of a test's `run` kernel.
static RUN_KERNEL: LazyLock<Regex> = LazyLock::new(|| pattern(r"_Z3runI\d+Test(\d+)E"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are constants")
}

/// How the machine code differs from the test.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Objection {
    #[error("the disassembly has no kernel for this test")]
    NoKernel,
    #[error("{0} was dropped or merged")]
    Dropped(String),
    #[error("{0} became `{1}`")]
    Changed(String, String),
    #[error("{0} and {1} were reordered")]
    Reordered(String, String),
    #[error("the ordering of {0} was dropped or weakened")]
    Unfenced(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Load,
    Store,
    Atomic,
}

/// What a line of machine code does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Effect {
    /// An access with an immediate offset, coherent up to a scope.
    Access { kind: Kind, offset: u32, scope: Option<Scope> },
    /// Earlier accesses, or `only` the loads or the stores among them, are performed before later ones.
    Drain { scope: Scope, sc: bool, only: Option<Kind> },
    /// Stale cache lines are thrown away.
    Invalidate,
}

#[derive(Clone, Copy)]
enum InstructionSet {
    Sass,
    Amdgcn(amdgcn::Generation),
}

impl InstructionSet {
    fn starts_function(self, line: &str) -> bool {
        match self {
            Self::Sass => line.trim_start().starts_with("Function :"),
            Self::Amdgcn(_) => line.ends_with(">:") && line.contains(" <_Z"),
        }
    }

    /// The instruction on a line, if it has an effect.
    fn decode(self, line: &str) -> Option<(&str, Effect)> {
        match self {
            Self::Sass => sass::decode(line),
            Self::Amdgcn(generation) => generation.decode(line),
        }
    }

    /// The narrowest scope at which ordering always takes an instruction.
    fn narrowest_drain(self) -> Scope {
        match self {
            Self::Sass => Scope::Cta,
            Self::Amdgcn(_) => Scope::Gpu,
        }
    }
}

type Code = Vec<(String, Effect)>;

/// The instructions of each test kernel that concern memory. A fat binary has several copies of a kernel.
pub(crate) struct Listing {
    set: InstructionSet,
    kernels: BTreeMap<usize, Vec<Code>>,
}

impl Listing {
    /// Reads the output of `cuobjdump -sass` or `llvm-objdump -d`.
    pub(crate) fn parse(gpu: &GpuModel, text: &str) -> Self {
        let set = match gpu.vendor {
            Vendor::Nvidia => InstructionSet::Sass,
            Vendor::Amd => InstructionSet::Amdgcn(amdgcn::Generation::of(&gpu.architecture)),
        };
        let mut kernels = BTreeMap::<usize, Vec<Code>>::new();
        let mut current = None;
        for line in text.lines() {
            if set.starts_function(line) {
                let kernel = RUN_KERNEL.captures(line).and_then(|name| name[1].parse().ok());
                current = kernel.map(|kernel| kernels.entry(kernel).or_default().push_mut(Code::new()));
            } else if let Some(code) = &mut current {
                code.extend(set.decode(line).map(|(text, effect)| (text.to_owned(), effect)));
            }
        }
        Self { set, kernels }
    }

    /// The test's own instructions, thread by thread, if they are what the test says.
    pub(crate) fn check(&self, kernel: usize, subject: &Subject) -> Result<String, Objection> {
        let mut excerpt = Err(Objection::NoKernel);
        for code in self.kernels.get(&kernel).into_iter().flatten() {
            let mut threads = (0..subject.test.threads.len()).map(|thread| {
                let check = ThreadCheck { set: self.set, code, subject, thread };
                // A compiler may duplicate a path, as when it peels a loop.
                check.run(|copies| copies.last()).and_then(|_| check.run(|copies| copies.first()))
            });
            excerpt = Ok(threads.try_fold(String::new(), |all, thread| thread.map(|text| all + &text))?);
        }
        excerpt
    }
}

struct ThreadCheck<'a> {
    set: InstructionSet,
    code: &'a Code,
    subject: &'a Subject,
    thread: usize,
}

/// An access: its index in the thread, and its line in the machine code.
#[derive(Clone, Copy)]
struct Found {
    step: usize,
    line: usize,
}

impl ThreadCheck<'_> {
    fn run(&self, choose: fn(&[usize]) -> Option<&usize>) -> Result<String, Objection> {
        let steps = &self.subject.test.threads[self.thread].code;
        let reachable = (0..steps.len()).filter(|&step| leads_to(steps, 0, step)).collect_vec();
        let mut found = Vec::new();
        for &step in reachable.iter().filter(|&&step| steps[step].address().is_some()) {
            let line = *choose(&self.copies_of(step)?).ok_or_else(|| Objection::Dropped(self.name(step)))?;
            found.push(Found { step, line });
        }
        for [first, second] in found.iter().array_combinations() {
            if first.line > second.line && leads_to(steps, first.step, second.step) {
                return Err(Objection::Reordered(self.name(first.step), self.name(second.step)));
            }
        }
        if let Some(&step) = reachable.iter().find(|&&step| !self.keeps_ordering(step, &found)) {
            return Err(Objection::Unfenced(self.name(step)));
        }

        let span = found.iter().map(|access| access.line).minmax().into_option();
        let lines = span.iter().flat_map(|&(first, last)| &self.code[first..=last]);
        Ok(lines.map(|(text, _)| format!("P{}: {text}\n", self.thread)).collect())
    }

    /// Whether a fence, a release or an acquire left its instructions between the accesses that it orders.
    /// With no access on one side of it, it orders nothing.
    fn keeps_ordering(&self, step: usize, found: &[Found]) -> bool {
        let steps = &self.subject.test.threads[self.thread].code;
        let own = found.iter().find(|it| it.step == step);
        let before = found.iter().rfind(|it| it.step < step && leads_to(steps, it.step, step));
        let after = found.iter().find(|it| it.step > step && leads_to(steps, step, it.step));
        let drained = |to, scope, sc| before.zip(to).is_none_or(|gap| self.drains(gap, scope, sc));
        let invalidated =
            |from: Option<_>, scope| from.zip(after).is_none_or(|gap| self.invalidates(gap, scope));
        match (steps[step], ordering(&steps[step])) {
            (Instruction::Fence { sc, scope }, _) => drained(after, scope, sc) && invalidated(before, scope),
            (_, Some((order, scope))) => {
                (!order.releases() || drained(own, scope, false))
                    && (!order.acquires() || invalidated(own, scope))
            }
            _ => true,
        }
    }

    fn drains(&self, (from, to): (&Found, &Found), scope: Scope, needs_sc: bool) -> bool {
        let needed = self.reach(from.step, scope);
        // An atomic counts as a load or as a store, according to whether its result is wanted.
        let kind = kind_of(&self.subject.test.threads[self.thread].code[from.step]);
        let covers = |only: Option<Kind>| only.is_none() || only == kind || kind == Some(Kind::Atomic);
        let suffices = |(_, effect): &(String, Effect)| match *effect {
            Effect::Drain { scope, sc, only } => scope >= needed && (sc || !needs_sc) && covers(only),
            _ => false,
        };
        needed < self.set.narrowest_drain() || self.code[from.line..to.line].iter().any(suffices)
    }

    /// The threads of one CTA share their cache, so they need not.
    fn invalidates(&self, (from, to): (&Found, &Found), scope: Scope) -> bool {
        self.reach(from.step, scope) == Scope::Cta
            || self.code[from.line..to.line].iter().any(|(_, effect)| *effect == Effect::Invalidate)
    }

    /// The lines that carry an access's tag, provided that each is of its kind and scope.
    fn copies_of(&self, step: usize) -> Result<Vec<usize>, Objection> {
        let test = &self.subject.test;
        let instruction = &test.threads[self.thread].code[step];
        let tag = Tag::of(test, self.thread, step);
        let needed = ordering(instruction).map(|(_, scope)| self.reach(step, scope));
        let mut copies = Vec::new();
        for (line, (text, effect)) in self.code.iter().enumerate() {
            match *effect {
                Effect::Access { kind, offset, scope } if offset == tag.0 => {
                    if Some(kind) != kind_of(instruction) || scope < needed {
                        return Err(Objection::Changed(self.name(step), text.clone()));
                    }
                    copies.push(line);
                }
                _ => {}
            }
        }
        Ok(copies)
    }

    /// Shared memory is not seen beyond its CTA, whatever an access's scope.
    fn reach(&self, step: usize, scope: Scope) -> Scope {
        let address = self.subject.test.threads[self.thread].code[step].address();
        if address.is_some_and(|address| self.subject.seating.is_shared(address.location)) {
            Scope::Cta
        } else {
            scope
        }
    }

    fn name(&self, step: usize) -> String {
        name(&self.subject.test, self.thread, step)
    }
}

/// Whether control can get from one instruction to another. Branches only go forward.
fn leads_to(steps: &[Instruction], from: usize, to: usize) -> bool {
    let mut reached = vec![false; steps.len() + 1];
    reached[from] = true;
    for (index, step) in steps.iter().enumerate().take(to) {
        if let Instruction::Branch { target, .. } = *step {
            reached[target] |= reached[index];
        }
        reached[index + 1] |= reached[index] && !matches!(step, Instruction::Branch { when: None, .. });
    }
    reached[to]
}

fn kind_of(step: &Instruction) -> Option<Kind> {
    match step {
        Instruction::Load { .. } => Some(Kind::Load),
        Instruction::Store { .. } => Some(Kind::Store),
        Instruction::Atomic { .. } => Some(Kind::Atomic),
        _ => None,
    }
}

fn ordering(step: &Instruction) -> Option<(Order, Scope)> {
    match *step {
        Instruction::Load { strength, .. } | Instruction::Store { strength, .. } => strength.atomic(),
        Instruction::Atomic { order, scope, .. } => Some((order, scope)),
        _ => None,
    }
}

/// Such as `P1's load of x (instruction 2)`.
fn name(test: &Test, thread: usize, step: usize) -> String {
    let instruction = &test.threads[thread].code[step];
    let what = match kind_of(instruction) {
        Some(Kind::Load) => "load of ",
        Some(Kind::Store) => "store to ",
        Some(Kind::Atomic) => "atomic on ",
        None => "fence",
    };
    let location = instruction.address().map_or("", |address| &test.locations[address.location].name);
    format!("P{thread}'s {what}{location} (instruction {})", step + 1)
}
