//! Which GPUs the user or the batch system gave to this process.

use gpusweep_shared::target::Vendor;

use super::Gpu;
use crate::{batch, environment::Variables};

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";

/// Only OpenCL reads it, but Slurm may grant AMD's GPUs by it alone.
const OPENCL: &str = "GPU_DEVICE_ORDINAL";

/// Slurm's own lists, whose numbers are node-wide even where a cgroup hides other GPUs.
const SLURM: [&str; 2] = ["SLURM_STEP_GPUS", "SLURM_JOB_GPUS"];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Grant {
    /// Nobody has said.
    Absent,
    /// Positions in the list of GPUs.
    Indices(Vec<usize>),
    /// A GPU was granted that is not there.
    Unresolved(String),
}

/// The variables that hide every GPU.
pub(crate) fn invisibility() -> [(&'static str, String); 2] {
    [CUDA, ROCR].map(|variable| (variable, String::new()))
}

/// The variables that grant a program one GPU.
pub(super) fn only(gpu: &Gpu) -> Vec<(&'static str, String)> {
    let own = gpu.selector.clone();
    match (gpu.model.vendor, gpu.is_on_mixed_node) {
        (Vendor::Nvidia, false) => vec![(CUDA, own)],
        (Vendor::Nvidia, true) => vec![(CUDA, own), (ROCR, String::new())],
        (Vendor::Amd, false) => vec![(ROCR, own)],
        // Without its own variable, HIP would read CUDA's.
        (Vendor::Amd, true) => vec![(ROCR, own), (HIP, "0".into()), (CUDA, String::new())],
    }
}

/// Reads the variables as the runtime of these GPUs' vendor would.
pub(super) fn resolve(gpus: &[Gpu], variables: &Variables) -> Grant {
    let first_of =
        |names: &[&'static str]| names.iter().find_map(|&name| Some((name, variables.get(name)?.as_str())));
    // Each filter counts within what the one before it left visible.
    let filters = match gpus.first().map(|gpu| (gpu.model.vendor, gpu.is_on_mixed_node)) {
        Some((Vendor::Amd, false)) => [first_of(&[ROCR]), first_of(&[HIP, CUDA, OPENCL])],
        Some((Vendor::Amd, true)) => [first_of(&[ROCR]), first_of(&[HIP, OPENCL])],
        Some((Vendor::Nvidia, _)) | None => [first_of(&[CUDA]), None],
    };
    let mut filters: Vec<_> = filters.into_iter().flatten().collect();
    // Slurm sets them all to one list, which is meant once.
    filters.dedup_by_key(|(_, list)| *list);

    let mut visible: Vec<_> = gpus.iter().enumerate().map(|(position, gpu)| (gpu.index, position)).collect();
    if filters.is_empty() {
        let is_for_others =
            gpus.iter().any(|gpu| gpu.is_on_mixed_node) && first_of(&[CUDA, ROCR, HIP, OPENCL]).is_some();
        match first_of(&SLURM) {
            _ if is_for_others => visible.clear(),
            Some((_, list)) if list.split(',').count() == gpus.len() => {}
            Some(filter) => filters.push(filter),
            None if batch::names_its_grant(variables) => visible.clear(),
            None => return Grant::Absent,
        }
    }
    for (name, list) in filters {
        let kept = apply(list, &visible, gpus);
        let names_a_gpu = list.starts_with(|first: char| first.is_ascii_digit())
            || ["GPU-", "MIG-"].iter().any(|prefix| list.starts_with(prefix));
        if kept.is_empty() && !visible.is_empty() && names_a_gpu {
            return Grant::Unresolved(format!(
                "{name}={list} names no GPU of this node; correct or unset it"
            ));
        }
        visible = kept.into_iter().enumerate().collect();
    }
    Grant::Indices(visible.into_iter().map(|(_, position)| position).collect())
}

/// The positions that a list keeps, of `(number, position)` pairs. A bad entry ends the list.
fn apply(list: &str, visible: &[(usize, usize)], gpus: &[Gpu]) -> Vec<usize> {
    let mut kept = Vec::new();
    for entry in list.split(',').map(str::trim) {
        let abbreviates = |uuid: &String| {
            entry.len() > "GPU-".len()
                && uuid.get(..entry.len()).is_some_and(|start| start.eq_ignore_ascii_case(entry))
        };
        let named: Vec<_> = (visible.iter())
            .filter(|&&(number, position)| match entry.parse::<usize>() {
                Ok(wanted) => wanted == number,
                Err(_) => {
                    abbreviates(&gpus[position].id) || gpus[position].parent.as_ref().is_some_and(abbreviates)
                }
            })
            .collect();
        let is_ambiguous = named.iter().any(|(number, _)| *number != named[0].0);
        if named.is_empty() || is_ambiguous || named.iter().any(|(_, position)| kept.contains(position)) {
            break;
        }
        kept.extend(named.into_iter().map(|(_, position)| position));
    }
    kept
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    fn granted(vendor: Vendor, variables: &str) -> Grant {
        granted_on(false, vendor, variables)
    }

    fn granted_on(is_on_mixed_node: bool, vendor: Vendor, variables: &str) -> Grant {
        let ids = ["GPU-aa00", "GPU-aa11", "GPU-bb22", "GPU-cc33"];
        let gpus: Vec<_> = ids
            .iter()
            .enumerate()
            .map(|(index, &id)| Gpu { is_on_mixed_node, ..Gpu::new(vendor, index, id.into(), "x") })
            .collect();
        let variables = variables.split(' ').filter_map(|pair| pair.split_once('='));
        resolve(&gpus, &variables.map(|(name, value)| (name.into(), value.into())).collect())
    }

    #[test]
    fn nvidia_gpus_are_granted_by_number_or_uuid() {
        for (variables, expected) in [
            ("CUDA_VISIBLE_DEVICES=2,3", &[2, 3][..]),
            ("CUDA_VISIBLE_DEVICES=GPU-cc33,GPU-bb", &[3, 2]),
            ("CUDA_VISIBLE_DEVICES=1,7,2", &[1]),
            ("CUDA_VISIBLE_DEVICES=3,GPU-aa", &[3]),
            ("CUDA_VISIBLE_DEVICES=", &[]),
            ("CUDA_VISIBLE_DEVICES=-1", &[]),
            ("CUDA_VISIBLE_DEVICES=NoDevFiles", &[]),
            ("SLURM_JOB_ID=7", &[]),
            ("GPUSWEEP_PILOT_NODE=", &[]),
            ("SLURM_JOB_ID=7 SLURM_JOB_GPUS=1", &[1]),
            ("SLURM_JOB_ID=7 SLURM_JOB_GPUS=4,5,6,7", &[0, 1, 2, 3]),
            ("SLURM_JOB_ID=7 SLURM_JOB_GPUS=6 CUDA_VISIBLE_DEVICES=0", &[0]),
        ] {
            assert_eq!(granted(Vendor::Nvidia, variables), Grant::Indices(expected.into()), "{variables}");
        }
        assert_eq!(granted(Vendor::Nvidia, "ROCR_VISIBLE_DEVICES=1"), Grant::Absent);
    }

    #[test]
    fn hip_counts_within_rocr_unless_slurm_set_both() {
        for (variables, expected) in [
            ("ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=1", &[3][..]),
            ("ROCR_VISIBLE_DEVICES=2,3 CUDA_VISIBLE_DEVICES=2,3 GPU_DEVICE_ORDINAL=2,3", &[2, 3]),
            ("ROCR_VISIBLE_DEVICES=GPU-BB22", &[2]),
            ("CUDA_VISIBLE_DEVICES=1", &[1]),
        ] {
            assert_eq!(granted(Vendor::Amd, variables), Grant::Indices(expected.into()), "{variables}");
        }
    }

    #[test]
    fn a_grant_of_one_vendors_gpu_is_none_of_the_others() {
        for (variables, nvidia, amd) in [
            ("SLURM_JOB_GPUS=0 CUDA_VISIBLE_DEVICES=0", &[0][..], &[][..]),
            ("SLURM_JOB_GPUS=2 ROCR_VISIBLE_DEVICES=1", &[], &[1]),
            ("CUDA_VISIBLE_DEVICES=GPU-cc33 ROCR_VISIBLE_DEVICES=0", &[3], &[0]),
        ] {
            let grants = [Vendor::Nvidia, Vendor::Amd].map(|vendor| granted_on(true, vendor, variables));
            assert_eq!(grants, [nvidia, amd].map(|it| Grant::Indices(it.into())), "{variables}");
        }
    }

    #[test]
    fn a_grant_of_a_missing_gpu_is_not_a_grant_of_none() {
        assert_matches!(granted(Vendor::Nvidia, "CUDA_VISIBLE_DEVICES=GPU-dead"), Grant::Unresolved(_));
        assert_matches!(granted(Vendor::Amd, "ROCR_VISIBLE_DEVICES=4"), Grant::Unresolved(_));
    }
}
