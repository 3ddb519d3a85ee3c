//! What is written comes back, also after the store is reopened.

use std::{assert_matches, fs, os::unix::fs::FileExt, path::Path};

use futures::FutureExt;
use gpusweep_proto::{Bucket, CaseResult, Log, Outcome, Provenance, Run, Step, Tally, step};
use prost::Message;

use super::*;
use crate::records::{AttemptId, AttemptKind, AttemptRecord, JobId, PartRow, Record, RunRow};

fn open(folder: &Path) -> Result<Store> {
    let [database, runs] = ["store", "runs"].map(|name| folder.join(name));
    fs::create_dir_all(&runs).expect("a folder can be made");
    Store::open(&database, &runs)
}

fn start_run(store: &Store) -> RunRow {
    let number = store.add_plan(&Plan::default()).expect("the plan is written");
    let row = RunRow {
        number,
        run: Run {
            id: format!("id{number}"),
            seed: 7,
            suites: vec![gpusweep_proto::RunSuite { name: "suite".into(), ..Default::default() }],
            ..Run::default()
        },
        ..RunRow::default()
    };
    let part = PartRow { suite: "suite".into(), target: "host".into(), ..PartRow::default() };
    store.commit(vec![Record::Run(row.clone()), Record::Part(number, part)]).expect("the run is written");
    row
}

fn result(case: &str, outcome: Outcome) -> CaseResult {
    CaseResult {
        suite: "suite".into(),
        case: case.into(),
        target: "host".into(),
        outcome: outcome.into(),
        ..CaseResult::default()
    }
}

/// A reported attempt at the run's one job. Its log has the notes "0" and "1".
fn attempt(run: &RunRow, lease: u64, kind: AttemptKind, results: Vec<CaseResult>) -> Record {
    let steps = ["0", "1"].map(|note| Step { kind: Some(step::Kind::Note(note.into())) }).into();
    let mut record = AttemptRecord {
        provenance: Some(Provenance { node: "node".into(), ..Provenance::default() }),
        log: zstd::bulk::compress(&Log { steps }.encode_to_vec(), 1).expect("it compresses").into(),
        ..AttemptRecord::default()
    };
    record.row.set_kind(kind);
    record.row.reported = true;
    *(if kind == AttemptKind::Late { &mut record.row.unsettled } else { &mut record.results }) = results;
    Record::Attempt(AttemptId { job: JobId { run: run.number, part: 0, index: 0 }, lease }, record.into())
}

fn all(store: &Store, run: &RunRow) -> Vec<queries::StoredResult> {
    let filter = ResultFilter::default();
    store.results(run, &filter, &[]).and_then(Iterator::collect).expect("results can be read")
}

#[test]
fn a_result_of_any_size_comes_back_whole_with_its_own_steps() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let run = start_run(&store);
    let histogram =
        (0..20_000).map(|count| Bucket { state: format!("x={count}"), count, note: String::new() }).collect();
    let large = CaseResult { histogram, steps: vec![1], ..result("b", Outcome::Failed) };
    store
        .commit(vec![attempt(
            &run,
            1,
            AttemptKind::Settled,
            vec![large.clone(), result("a", Outcome::Passed)],
        )])
        .unwrap();
    drop(store);

    let store = open(folder.path()).unwrap();
    let [first, second] = &all(&store, &run)[..] else { panic!("there should be two results") };
    let provenance = first.result.provenance.clone();
    assert_eq!(provenance.as_ref().unwrap().node, "node");
    assert_eq!(second.result, CaseResult { run: "id1".into(), seed: 7, provenance, ..large });
    let steps = store.attempts(second).unwrap().remove(0).log.unwrap().steps;
    assert_eq!(steps, [Step { kind: Some(step::Kind::Note("1".into())) }]);
    assert_eq!(store.results(&run, &ResultFilter::default(), &first.cursor).unwrap().count(), 1);
    let blobs = fs::read_dir(folder.path().join("store/0/blobs")).unwrap().count();
    assert_eq!(blobs, 0, "sled moved a page into a file of its own");
}

#[test]
fn a_repeat_is_ignored_and_a_late_failure_makes_a_pass_flaky() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let run = start_run(&store);
    let late = |lease| attempt(&run, lease, AttemptKind::Late, vec![result("a", Outcome::Failed)]);
    store
        .commit(vec![attempt(&run, 2, AttemptKind::Settled, vec![result("a", Outcome::Passed)]), late(2)])
        .unwrap();
    assert!(!all(&store, &run)[0].result.flaky);

    store.commit(vec![late(1), late(1)]).unwrap();
    let stored = all(&store, &run).remove(0);
    assert_eq!((stored.result.outcome(), stored.result.flaky), (Outcome::Passed, true));
    assert_eq!(store.view(run.number, None).unwrap().tally, Some(Tally { flaky: 1, ..Tally::default() }));
    let attempts = store.attempts(&stored).unwrap();
    assert_eq!(
        attempts.iter().map(|attempt| (attempt.lease, attempt.settled)).collect::<Vec<_>>(),
        [(1, false), (2, true)]
    );
}

/// A run that has ended, of jobs with two results each. One result is larger than a block.
fn ended_run(store: &Store, jobs: u32) -> RunRow {
    let run = start_run(store);
    let records = (0..jobs).map(|index| {
        let mut results = ["a", "b"].map(|name| result(&format!("{name}{index}"), Outcome::Passed)).to_vec();
        results[0].reason = "x".repeat(if index == 7 { 100_000 } else { 50 });
        let mut record = attempt(&run, 2, AttemptKind::Settled, results);
        if let Record::Attempt(id, _) = &mut record {
            id.job.index = index;
        }
        record
    });
    let ended = run.clone().concluded(Default::default());
    store.commit(records.chain([Record::Run(ended.clone())]).collect()).expect("the run is written");
    ended
}

fn results_of(stored: impl IntoIterator<Item = StoredResult>) -> Vec<CaseResult> {
    stored.into_iter().map(|stored| stored.result).collect()
}

#[test]
fn a_run_reads_the_same_at_each_stage_of_its_packing() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let (run, neighbour) = (ended_run(&store, 1500), ended_run(&store, 10));
    let (before, durations) = (all(&store, &run), store.durations("").unwrap());
    let attempts = store.attempts(&before[2000]).unwrap();
    let one_case = ResultFilter { case: "b1499".into(), ..ResultFilter::default() };
    while store.pack_some().unwrap() {
        assert!(all(&store, &run).iter().map(|it| &it.result).eq(before.iter().map(|it| &it.result)));
        assert_eq!(all(&store, &neighbour).len(), 20);
        assert_eq!(store.attempts(&before[2000]).unwrap(), attempts);
        assert_eq!(store.results(&run, &one_case, &[]).unwrap().count(), 1);
        assert_eq!(store.results(&run, &ResultFilter::default(), &before[999].cursor).unwrap().count(), 2000);
    }
    assert_eq!(store.durations("").unwrap(), durations);
    for table in [keys::results(run.number), keys::attempts(run.number)] {
        assert_eq!(store.rows.prefix(&table).count(), 0);
    }
    let pieces = keys::overflow(&keys::results(run.number), 0);
    assert_eq!(store.rows.prefix(&pieces[..pieces.len() - 4]).count(), 0);

    store.compact().unwrap();
    assert_eq!(results_of(all(&store, &run)), results_of(before));
}

#[test]
fn a_reader_that_packing_overtakes_misses_nothing() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5 {
        let folder = tempfile::tempdir().unwrap();
        let store = open(folder.path()).unwrap();
        let (run, filter) = (ended_run(&store, 1500), ResultFilter::default());
        let before = results_of(all(&store, &run));
        let read = store.results(&run, &filter, &[]).unwrap().map(Result::unwrap).inspect(|_| {
            if rng.usize(..600) == 0 {
                (0..rng.usize(1..5)).for_each(|_| _ = store.pack_some().unwrap());
            }
        });
        assert!(results_of(read) == before);
    }
}

#[test]
fn a_reader_that_retention_overtakes_is_told() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let (run, filter) = (ended_run(&store, 1500), ResultFilter::default());
    start_run(&store);
    let mut results = store.results(&run, &filter, &[]).unwrap();
    assert!(results.next().unwrap().is_ok());
    store.expire(0, Some(i64::MAX)).unwrap();
    assert_matches!(results.last(), Some(Err(StoreError::RunRemoved)));
}

#[test]
fn a_late_attempt_at_a_packed_run_is_kept_and_a_repeat_ignored() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let run = ended_run(&store, 1);
    let lost = AttemptId { job: JobId { run: run.number, part: 0, index: 0 }, lease: 1 };
    let mut fault = AttemptRecord::default();
    fault.row.set_kind(AttemptKind::Fault);
    store.commit(vec![Record::Attempt(lost, fault.into())]).unwrap();
    while store.pack_some().unwrap() {}

    let late = |lease| attempt(&run, lease, AttemptKind::Late, vec![result("a0", Outcome::Failed)]);
    store.commit(vec![late(2)]).unwrap();
    assert!(!all(&store, &run)[0].result.flaky);
    store.commit(vec![late(1)]).unwrap();
    store.compact().unwrap();
    assert_eq!(store.view(run.number, None).unwrap().tally, Some(Tally { flaky: 1, ..Tally::default() }));
    let attempts = store.attempts(&all(&store, &run)[0]).unwrap();
    let outcomes = attempts.iter().map(|attempt| attempt.result.as_ref().map(CaseResult::outcome));
    assert_eq!(outcomes.collect::<Vec<_>>(), [Some(Outcome::Failed), Some(Outcome::Passed)]);
}

#[test]
fn the_room_that_packing_frees_is_given_back_once() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let run = ended_run(&store, 10_000);
    while store.pack_some().unwrap() {}
    let bloated = store.rows.database().bytes().unwrap();
    for _ in 0..2 {
        store.compact_if_bloated(1 << 20).unwrap();
        assert!(folder.path().join("store/1").exists());
    }
    assert!(store.rows.database().bytes().unwrap() < bloated / 4);
    assert_eq!(all(&store, &run).len(), 20_000);
}

#[test]
fn damage_to_packed_results_is_an_error_and_never_a_shorter_run() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let (run, filter) = (ended_run(&store, 5), ResultFilter::default());
    while store.pack_some().unwrap() {}
    let path = store.files.path(run.number, RunFile::Rows);
    let read = || store.results(&run, &filter, &[]).and_then(Iterator::collect::<Result<Vec<_>>>);
    assert_eq!(read().unwrap().len(), 10);

    let mut bytes = fs::read(&path).unwrap();
    let near_the_end = bytes.len() - 10;
    bytes[near_the_end] ^= 1;
    for damaged in [&bytes[..], &bytes[..near_the_end]] {
        fs::write(&path, damaged).unwrap();
        assert!(read().is_err());
    }
    fs::remove_file(&path).unwrap();
    assert!(read().is_err());
}

#[test]
fn a_local_run_stays_loose_for_as_long_as_it_can_be_resumed() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let interrupt = |node: &str| {
        let run = RunRow { local_node: Some(node.into()), cancelled: true, ..start_run(&store) };
        let given_up = attempt(&run, 0, AttemptKind::GivenUp, vec![result("a", Outcome::NotRun)]);
        store.commit(vec![given_up, Record::Run(run.clone().concluded(Default::default()))]).unwrap();
        while store.pack_some().unwrap() {}
        run
    };
    let is_loose = |run: &RunRow| store.rows.prefix(&keys::results(run.number)).next().is_some();
    let (first, elsewhere) = (interrupt("here"), interrupt("there"));
    assert!(is_loose(&first));

    let second = interrupt("here");
    assert_eq!([&first, &elsewhere, &second].map(is_loose), [false, true, true]);
    assert_eq!(all(&store, &first).len(), 1);
    assert_eq!(store.resumable_run("here", None).unwrap().unwrap().number, second.number);

    store.expire(1, None).unwrap();
    let expired = store.resumable_run("there", None).unwrap().unwrap();
    assert_matches!(store.reopen(expired, 0), Err(StoreError::NoLongerKept));
    assert!(store.recover().is_ok());
}

#[test]
fn opening_waits_for_the_last_user_to_let_go() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let run = ended_run(&store, 500);
    std::thread::scope(|scope| {
        let next = scope.spawn(|| open(folder.path()).map(|store| all(&store, &run).len()));
        while store.pack_some().unwrap() {}
        drop(store);
        assert_eq!(next.join().unwrap().unwrap(), 1000);
    });
}

#[test]
fn the_large_pages_that_long_names_make_are_synced() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let run = start_run(&store);
    let name = |number: u32| format!("{}<{}>{number}", number / 100, "T".repeat(950));
    let results = (0..3000).map(|number| result(&name(number), Outcome::Passed)).collect();
    store.commit(vec![attempt(&run, 1, AttemptKind::Settled, results)]).unwrap();
    let database = store.rows.database();
    assert!(!database.synced_blobs.lock().is_empty());
}

#[test]
fn a_batch_that_a_read_error_tore_ends_all_use_of_the_store_and_is_reported() {
    let folder = tempfile::tempdir().unwrap();
    let run = ended_run(&open(folder.path()).unwrap(), 300);
    let store = open(folder.path()).unwrap();
    store.commit(vec![Record::Run(run.clone())]).unwrap();
    let path = folder.path().join("store/0/db");
    let (file, sound) = (fs::File::options().write(true).open(&path).unwrap(), fs::read(&path).unwrap());
    // Only pages that have not been read since the start are hurt.
    let places = memchr::memmem::find_iter(&sound, &[b'x'; 50]).map(|place| place as u64).collect::<Vec<_>>();
    let overwrite = |byte| places.iter().for_each(|&place| file.write_all_at(&[byte], place).unwrap());

    overwrite(b'y');
    let results = (0..300).map(|index| result(&format!("a{index}+"), Outcome::Failed)).collect();
    assert!(store.commit(vec![attempt(&run, 3, AttemptKind::Settled, results)]).is_err());
    overwrite(b'x');
    assert!(store.commit(vec![Record::Run(run)]).is_err());
    assert!(store.failed().now_or_never().is_some());
    assert!(store.runs_before(RunNumber::MAX).next().unwrap().is_err());
    assert!(
        store
            .backup(folder.path(), io::sink())
            .is_err_and(|error| error.to_string().contains("store failed"))
    );
    assert!(store.compact().is_err());
    drop(store);
    assert_matches!(open(folder.path()), Err(StoreError::CutShort { .. }));
}

#[test]
fn a_compaction_that_fails_leaves_no_copy() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    ended_run(&store, 10);
    let tree = &store.rows.database().tree;
    tree.remove(tree.scan_prefix(keys::OVERFLOW).keys().next().unwrap().unwrap()).unwrap();
    assert!(store.compact().is_err());
    assert_eq!(fs::read_dir(folder.path().join("store")).unwrap().count(), 1);
}

#[test]
fn a_lost_database_is_not_taken_for_a_new_farm() {
    let folder = tempfile::tempdir().unwrap();
    start_run(&open(folder.path()).unwrap());
    fs::remove_dir_all(folder.path().join("store")).unwrap();
    assert_matches!(open(folder.path()), Err(StoreError::Damaged(_)));
}
