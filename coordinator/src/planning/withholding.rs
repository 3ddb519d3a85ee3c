//! Keeping secrets out of sources, which often lie beside their sweep file and go to agents, viewers and vendors.

use std::{collections::BTreeSet, path::Path, sync::LazyLock};

use gpusweep_shared::{
    credentials::Credentials,
    settings::SettingsFile,
    source::{SourceTree, without_secrets},
};
use memchr::memmem::{self, Finder};
use regex::Regex;
use serde::de::IgnoredAny;

use super::recipients::is_web_address;
use crate::records::{Channel, Recipient};

/// Not a parser, since a secret is still one in a file with a mistake, or in a comment.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"\b(webhook|webhook_file|source)["']?\s*=\s*(?:(?:"{3}\s*|")([^"\n]+)|(?:'{3}\s*|')([^'\n]+))"#,
    )
    .expect("the pattern is sound")
});

/// What was taken out of sources.
#[derive(Default)]
pub(super) struct Withheld {
    /// One for each file and secret.
    pub(super) warnings: Vec<String>,
    /// The files that are not plainly settings. Without one, a suite might pass that should not.
    pub(super) maybe_tests: Vec<String>,
}

/// Takes the files that hold a secret out of sources.
///
/// The secrets are credentials files of any farm, and what these recipients or any sweep file among the sources name.
pub(super) fn withhold_secrets(sources: &mut SourceTree, recipients: &[Recipient]) -> Withheld {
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

    let mut withheld = Withheld::default();
    for (path, secret) in revealing {
        withheld.warnings.push(format!("{path}: left out of the sources, as it holds {secret}"));
        let content = sources.get(&path).map(|content| read(content));
        sources.remove(&path);
        withheld.maybe_tests.extend(content.is_some_and(|file| !is_settings(&path, &file)).then_some(path));
    }
    withheld
}

/// Whether it is TOML, by its name or its content, or a lone address.
fn is_settings(path: &str, file: &SettingsFile) -> bool {
    let text = file.text().trim();
    path.ends_with(".toml")
        || file.parse::<IgnoredAny>().is_ok()
        || (is_web_address(text) && !text.contains('\n'))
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
            ("a.toml.d/check.sh", "curl https://chat/s3cret".into()),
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
        let Withheld { warnings, maybe_tests } = withhold_secrets(&mut sources, &[]);
        assert_eq!((warnings.len(), maybe_tests), (6, vec!["a.toml.d/check.sh".to_owned()]));
        let left: Vec<_> = sources.files().map(|(path, _)| path).collect();
        assert_eq!(
            left,
            ["ca.pem", "sweeps/empty", "sweeps/hooked.toml", "sweeps/sample.toml", "sweeps/unhooked.toml"]
        );
    }
}
