//! Telling people of a run: the messages, and the outbox from which they are delivered.
//!
//! A letter is written in the transaction that ends its run, and removed once it has been
//! delivered. So it may come twice, and is never lost.

use std::{collections::HashSet, convert::Infallible, path::Path, process::Stdio, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use gpusweep_proto::{Comparison, Run};
use gpusweep_shared::gaps::{Gap, is_complete};
use itertools::Itertools;
use serde_json::json;
use tokio::{io::AsyncWriteExt, process::Command};
use tracing::{error, warn};

use crate::{
    backend::{Backend, FarmError, now_millis},
    driver::DriverError,
    records::{Channel, LetterRow, Recipient, Record, RunNumber},
    review,
    sources::root_cause,
};

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(900);
const GIVE_UP_AFTER_MILLIS: i64 = 3 * 24 * 3600 * 1000;

const MAX_LINES_PER_KIND: usize = 10;

/// Slack splits a longer message, and Mattermost cuts it.
const MAX_CHAT_CHARS: usize = 3500;

/// The letters that a run which has ended calls for.
pub(crate) fn letters(
    number: RunNumber,
    run: &Run,
    comparison: &Comparison,
    recipients: &[Recipient],
) -> Vec<LetterRow> {
    // A pattern that selects nothing has no finding, and is told until it is mended.
    let has_news = comparison.groups.iter().any(|group| group.is_news) || !run.unmatched_patterns.is_empty();
    let letter = |(place, recipient): (u32, &Recipient)| LetterRow {
        run: number,
        number: place,
        recipient: recipient.clone(),
        body: body(recipient.channel(), run, comparison),
        written_millis: run.ended.map_or(0, gpusweep_proto::millis),
    };
    (1..).zip(recipients).filter(|(_, recipient)| has_news || !recipient.only_news).map(letter).collect()
}

fn subject(run: &Run, comparison: &Comparison) -> String {
    let kinds = comparison.groups.chunk_by(|a, b| a.kind == b.kind);
    let counts = kinds.map(|groups| {
        let count: u32 = groups.iter().map(|group| group.count).sum();
        format!("{}: {count}", review::heading(groups[0].kind()).to_lowercase())
    });
    let quiet = if comparison.baseline.is_empty() { "first run" } else { "no changes" };
    let opening = comparison.is_uneventful().then(|| quiet.to_owned());
    let closing = (!is_complete(run)).then(|| "incomplete".to_owned());
    format!("gpusweep {}: {}", run.sweep, opening.into_iter().chain(counts).chain(closing).join(", "))
}

fn body(channel: Channel, run: &Run, comparison: &Comparison) -> String {
    let subject = subject(run, comparison);
    let lines = review::describe(&comparison.groups, MAX_LINES_PER_KIND);
    let warnings = run.warnings.iter().filter_map(|warning| warning.lines().next()).take(MAX_LINES_PER_KIND);
    let warnings = warnings.format_with("", |warning, f| f(&format_args!("\nWarning: {warning}")));
    let gaps =
        Gap::all_of(run).take(MAX_LINES_PER_KIND).format_with("", |gap, f| f(&format_args!("\n{gap}")));
    let tally = run.tally.unwrap_or_default();
    let text = format!("Run {:.8}: {tally}{gaps}\n\n{}\n{warnings}", run.id, lines.trim_end());
    let text = text.trim_end().replace(|c: char| c.is_control() && c != '\n', " ");
    match channel {
        Channel::Json => {
            json!({ "subject": subject, "text": text, "run": run, "comparison": comparison }).to_string()
        }
        Channel::Command => {
            format!("Subject: {subject}\nContent-Type: text/plain; charset=utf-8\n\n{text}\n")
        }
        Channel::Chat => {
            // In a code block, neither service takes a test's text for markup or a mention.
            let mut block = format!("{subject}\n{text}").replace("```", "'''");
            if let Some((end, _)) = block.char_indices().nth(MAX_CHAT_CHARS) {
                block.replace_range(end.., "...\n`gpusweep diff` has the rest.");
            }
            let block = block.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            json!({ "text": format!("```\n{block}\n```") }).to_string()
        }
    }
}

/// Delivers letters as they come, none waiting for another. It returns when the driver stops or the store fails.
pub(crate) async fn deliver_letters(backend: Arc<Backend>) {
    let Err(error) = empty_outbox(&backend).await;
    if !matches!(error, FarmError::Driver(DriverError::Stopped)) {
        error!(%error, "cannot use the outbox");
    }
}

async fn empty_outbox(backend: &Arc<Backend>) -> Result<Infallible, FarmError> {
    let mut milestones = backend.driver.milestones.clone();
    let (mut taken, mut deliveries) = (HashSet::new(), FuturesUnordered::new());
    // A resumed run writes its letters anew, in the place of any that still wait.
    let identity = |letter: &LetterRow| (letter.run, letter.number, letter.written_millis);
    let outbox = || backend.blocking(|backend| Ok(backend.store.letters()?));
    loop {
        let fresh = outbox().await?.into_iter().filter(|letter| taken.insert(identity(letter)));
        deliveries.extend(fresh.map(persist));
        tokio::select! {
            changed = milestones.changed() => changed.map_err(|_| DriverError::Stopped)?,
            Some(done) = deliveries.next() => {
                if outbox().await?.contains(&done) {
                    backend.driver.commit(None, vec![Record::LetterDone(done.run, done.number)]).await?;
                }
                taken.remove(&identity(&done));
            }
        }
    }
}

/// Tries a letter ever more rarely, and gives it back once it is delivered or too old.
async fn persist(letter: LetterRow) -> LetterRow {
    let mut wait = FIRST_RETRY;
    while let Err(cause) = deliver(&letter).await {
        let gives_up = now_millis() - letter.written_millis > GIVE_UP_AFTER_MILLIS;
        let next = if gives_up { "giving up" } else { "it will be tried again" };
        warn!("notification {} of run number {} failed: {cause}; {next}", letter.number, letter.run);
        if gives_up {
            break;
        }
        tokio::time::sleep(wait).await;
        wait = (wait * 2).min(LONGEST_RETRY);
    }
    letter
}

/// The error never holds the address.
async fn deliver(letter: &LetterRow) -> Result<(), String> {
    let delivery = async {
        match (letter.recipient.channel(), letter.recipient.address.as_slice()) {
            (_, []) => Err("it has no address".to_owned()),
            (Channel::Command, [program, arguments @ ..]) => {
                pipe(program, arguments, Path::new(&letter.recipient.folder), &letter.body)
                    .await
                    .map_err(|error| error.to_string())
            }
            (_, [url, ..]) => post(url, &letter.body).await,
        }
    };
    tokio::time::timeout(DELIVERY_TIMEOUT, delivery).await.unwrap_or_else(|_| Err("no answer".to_owned()))
}

async fn post(url: &str, body: &str) -> Result<(), String> {
    // A redirect would turn the post into a fetch, which succeeds and tells nobody.
    let client =
        reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).user_agent("gpusweep").build();
    let request = client
        .map_err(root_cause)?
        .post(url)
        .header("content-type", "application/json")
        .body(body.to_owned());
    let status = request.send().await.map_err(root_cause)?.status();
    if status.is_success() { Ok(()) } else { Err(format!("the webhook answered {status}")) }
}

async fn pipe(program: &str, arguments: &[String], folder: &Path, body: &str) -> std::io::Result<()> {
    let mut command = Command::new(program);
    // The dot fails unless the coordinator's user may enter the folder, which is the submitter's.
    if folder.join(".").is_dir() {
        command.current_dir(folder);
    }
    let mut child =
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::null()).kill_on_drop(true).spawn()?;
    if let Some(mut input) = child.stdin.take() {
        // Its status tells whether it minds not having read everything.
        let _ = input.write_all(body.as_bytes()).await;
    }
    let status = child.wait().await?;
    if status.success() {
        Ok(())
    } else {
        Err(std::io::Error::other(format!("`{program}` ended with {status}")))
    }
}

#[cfg(test)]
mod tests {
    use gpusweep_proto::{FindingGroup, FindingKind, RunState};

    use super::*;

    #[test]
    fn a_standing_failure_a_gap_and_a_warning_are_told() {
        let group = FindingGroup { kind: FindingKind::StillFailing.into(), count: 3, ..Default::default() };
        let comparison = Comparison { baseline: "earlier".into(), groups: vec![group], ..Default::default() };
        let run = Run {
            sweep: "nightly".into(),
            state: RunState::Finished.into(),
            unmatched_patterns: vec!["gone*".into()],
            warnings: vec!["it is gone\n  a line".into()],
            ..Run::default()
        };
        let mail = body(Channel::Command, &run, &comparison);
        assert!(
            mail.starts_with("Subject: gpusweep nightly: no changes, failing: 3, incomplete\n"),
            "{mail}"
        );
        assert!(mail.contains("\nNo case matches `gone*`.\n"), "{mail}");
        assert!(mail.ends_with("\n\nWarning: it is gone\n"), "{mail}");
        let told =
            |run| letters(1, run, &comparison, &[Recipient { only_news: true, ..Default::default() }]).len();
        assert_eq!((told(&run), told(&Run::default())), (1, 0));
    }

    #[test]
    fn a_tests_text_cannot_leave_a_chat_messages_code_block() {
        let group = FindingGroup { text: "``` <!channel> & @all".into(), ..FindingGroup::default() };
        let body = body(
            Channel::Chat,
            &Run::default(),
            &Comparison { groups: vec![group], ..Comparison::default() },
        );
        let text =
            serde_json::from_str::<serde_json::Value>(&body).unwrap()["text"].as_str().unwrap().to_owned();
        assert!(
            text.starts_with("```\n") && text.ends_with("\n```") && text.matches("```").count() == 2,
            "{text}"
        );
        assert!(text.contains("&lt;!channel&gt; &amp; @all"), "{text}");
    }
}
