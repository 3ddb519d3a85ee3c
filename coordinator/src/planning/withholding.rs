//! Keeping secrets out of sources, which often lie beside their sweep file and go to agents, viewers and vendors.

use std::{collections::BTreeSet, path::Path, sync::LazyLock};

use gpusweep_proto::Job;
use gpusweep_shared::{
    credentials::Credentials,
    selection::Selection,
    settings::SettingsFile,
    source::{SourceTree, without_secrets},
    suite::{DiscoverError, Discovery},
};
use memchr::memmem::{self, Finder};
use regex::Regex;

use super::recipients::is_web_address;
use crate::records::{Channel, Recipient, WHOLE_SUITE};

/// Why a case whose file was taken out is not run.
pub(super) const REASON: &str = "withheld: its source holds a secret, which the run's warnings describe";

/// Not a parser, since a secret is still one in a file with a mistake, or in a comment.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"\b(webhook|webhook_file|source)["']?\s*=\s*(?:(?:"{3}\s*|")([^"\n]+)|(?:'{3}\s*|')([^'\n]+))"#,
    )
    .expect("the pattern is sound")
});

/// Takes the files that hold a secret out of sources, and gives a warning for each.
///
/// The secrets are credentials files of any farm, and what these recipients or any sweep file among the sources name.
pub(super) fn withhold_secrets(sources: &mut SourceTree, recipients: &[Recipient]) -> Vec<String> {
    let webhooks = recipients.iter().filter(|recipient| recipient.channel() != Channel::Command);
    let mut addresses: BTreeSet<_> = webhooks.flat_map(|recipient| &recipient.address).cloned().collect();
    let (mut revealing, mut hook_files) = (BTreeSet::new(), BTreeSet::new());
    let name_of = |path: &str| Path::new(path).file_name().unwrap_or_default().to_owned();
    let read = |content: &[u8]| SettingsFile::new("", &String::from_utf8_lossy(content));
    for (path, content) in sources.files() {
        let has = |text: &str| memmem::find(content, text.as_bytes()).is_some();
        if has("BEGIN CERTIFICATE") && read(content).parse::<Credentials>().is_ok() {
            revealing.insert((path.to_owned(), "a farm's token"));
        } else if path.ends_with(".toml") || has("[[suite]]") || has("[[notify]]") {
            for (_, [key, value]) in SETTING.captures_iter(read(content).text()).map(|found| found.extract())
            {
                match key {
                    "webhook" => addresses.extend(may_be_a_hook(value).then(|| value.trim().to_owned())),
                    "webhook_file" => drop(hook_files.insert(name_of(value))),
                    _ if is_web_address(value) && without_secrets(value) != value => {
                        revealing.insert((path.to_owned(), "a URL with a password or a query"));
                    }
                    _ => {}
                }
            }
        }
    }
    let hooks = sources.files().filter(|(path, _)| hook_files.contains(&name_of(path)));
    addresses
        .extend(hooks.map(|(_, hook)| read(hook).text().trim().to_owned()).filter(|it| may_be_a_hook(it)));

    let addresses: Vec<_> = addresses.iter().map(Finder::new).collect();
    let with_address = sources.files().filter(|(_, text)| addresses.iter().any(|it| it.find(text).is_some()));
    revealing.extend(with_address.map(|(path, _)| (path.to_owned(), "a webhook's address")));

    let withhold = |(path, secret): (String, &str)| {
        sources.remove(&path);
        format!("{path}: left out of the sources, as it holds {secret}")
    };
    revealing.into_iter().map(withhold).collect()
}

/// The selected cases that the whole sources have, and those without their secrets do not.
pub(super) fn lost_cases(
    whole: Result<Discovery, DiscoverError>,
    left: &[Job],
    selection: &Selection,
) -> Vec<String> {
    // The error may quote the secret.
    let Ok(Discovery { jobs: mut whole, .. }) = whole else { return vec![WHOLE_SUITE.to_owned()] };
    whole.retain_mut(|job| selection.narrow(job));
    let mut lost: BTreeSet<_> = whole.into_iter().flat_map(|job| job.cases).map(|case| case.name).collect();
    for case in left.iter().flat_map(|job| &job.cases) {
        lost.remove(&case.name);
    }
    lost.into_iter().collect()
}

/// A bare host is a placeholder, and would take out every test that links to that site.
fn may_be_a_hook(text: &str) -> bool {
    is_web_address(text) && text.trim().trim_end_matches('/').matches(['/', '?', '@']).count() > 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_secrets_of_other_farms_and_sweeps_go_and_nothing_else() {
        let ca = "-----BEGIN CERTIFICATE-----";
        let credentials = Credentials { address: "farm:7420".into(), ca: ca.into(), token: "t".into() };
        let sweep =
            |head: &str, source: &str| format!("{head}\n[[suite]]\nkind = 'sort'\nsource = '{source}'");
        let mut sources = SourceTree::default();
        for (path, text) in [
            ("operator", format!("\u{feff}{}", credentials.to_toml())),
            ("ca.pem", ca.into()),
            (
                "sweeps/hooked.toml",
                sweep("[[notify]]\nwebhook_file = '~/tests/hook'", "ssh://git@host/tests"),
            ),
            ("hook", "\u{feff}https://chat/s3cret\r\n".into()),
            ("sweeps/unhooked.toml", sweep("[[notify]]\nwebhook_file = 'empty'", "https://host/tests")),
            ("sweeps/empty", String::new()),
            ("sweeps/inline.toml", "[[notify]\nwebhook_file = ''\n# webhook = 'https://chat/other'".into()),
            ("sweeps/sample.toml", "webhook = 'https://host'".into()),
            ("sweeps/long.toml", "webhook = \"\"\"\nhttps://chat/it's\"\"\"".into()),
            ("sweeps/private.toml~", sweep("", "https://s3cret@host/tests")),
        ] {
            sources.insert(path, text).unwrap();
        }
        assert_eq!(withhold_secrets(&mut sources, &[]).len(), 5);
        let left: Vec<_> = sources.files().map(|(path, _)| path).collect();
        assert_eq!(
            left,
            ["ca.pem", "sweeps/empty", "sweeps/hooked.toml", "sweeps/sample.toml", "sweeps/unhooked.toml"]
        );
    }
}
