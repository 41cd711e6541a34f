//! Azure Arc's token service first asks its caller to prove that it may read a file, which it names in a 401.

use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Where Arc's agent puts those files on Linux.
pub const KEY_DIRECTORY: &str = "/var/opt/azcmagent/tokens";
const MOST_KEY_BYTES: u64 = 4096;

/// The `Authorization` for a `WWW-Authenticate`. No other file is ever read, whatever the endpoint asks for.
pub fn answer(challenge: &str, directory: &Path) -> Result<String> {
    let file = Path::new(challenge.strip_prefix("Basic realm=").context("the challenge is not Azure Arc's")?.trim());
    ensure!(
        file.parent() == Some(directory) && file.extension().is_some_and(|extension| extension == "key"),
        "the token service asks for a file that is no key in {}",
        directory.display()
    );
    let unreadable = || format!("cannot read {}; add lakeview's user to the group himds", file.display());
    ensure!(file.metadata().with_context(unreadable)?.len() <= MOST_KEY_BYTES, "{} is too long", file.display());
    Ok(format!("Basic {}", crate::text::read_text(file).with_context(unreadable)?.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_small_key_in_arcs_own_directory_is_sent() {
        let outer = tempfile::tempdir().unwrap();
        let directory = outer.path().join("tokens");
        std::fs::create_dir(&directory).unwrap();
        let asked = |name: &str, content: &str| {
            std::fs::write(directory.join(name), content).unwrap();
            answer(&format!("Basic realm={}/{name}", directory.display()), &directory).ok()
        };
        assert_eq!(asked("a.key", "secret"), Some("Basic secret".into()));
        assert_eq!(asked("a.txt", "secret"), None);
        assert_eq!(asked("../a.key", "secret"), None);
        assert_eq!(asked("long.key", &"x".repeat(5000)), None);
    }
}
