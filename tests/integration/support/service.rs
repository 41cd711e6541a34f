//! Throwaway servers on free loopback ports. They end with the tests, however those end.

use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const NOBODY: u32 = 65534;

/// A program that `scripts/test` has installed.
pub fn tool(path: &str) -> PathBuf {
    PathBuf::from(
        std::env::var_os("LAKEVIEW_TEST_TOOLS").expect("run the tests with scripts/test, which installs their servers"),
    )
    .join(path)
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub struct Service {
    _supervisor: Child,
}

impl Service {
    /// Runs the script in a new directory that holds `files`, and waits until the log says `ready` and the port is open.
    pub fn start(script: &str, files: &[(&str, &str)], port: u16, ready: &str) -> Self {
        let directory = tempfile::tempdir().unwrap().keep();
        let is_root = directory.metadata().unwrap().uid() == 0;
        for (name, content) in files {
            std::fs::write(directory.join(name), content).unwrap();
        }
        // The shell waits for its input to close, as it does when this process ends, and then ends its own group.
        let supervised = format!(
            "({script}) >log 2>&1 </dev/null & read -r _; trap '' TERM; kill -TERM 0; sleep 2; rm -rf \"$PWD\"; kill -KILL 0"
        );
        let mut command = Command::new("sh");
        command.args(["-c", &supervised]).current_dir(&directory).process_group(0);
        command.env_clear().env("HOME", &directory).env("LANG", "C.UTF-8");
        command.env("PATH", format!("{}:/usr/bin:/bin", tool("services/bin").display()));
        if is_root {
            for path in files.iter().map(|(name, _)| directory.join(name)).chain([directory.clone()]) {
                std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
            }
            command.uid(NOBODY).gid(NOBODY);
        }
        let service = Self {
            _supervisor: command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
        };

        let (started, log) = (Instant::now(), || std::fs::read_to_string(directory.join("log")).unwrap_or_default());
        while !log().contains(ready) || TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(started.elapsed() < Duration::from_secs(120), "`{script}` did not start:\n{}", log());
            std::thread::sleep(Duration::from_millis(50));
        }
        service
    }
}
