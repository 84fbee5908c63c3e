//! The real binary, in a temporary folder that is also its home.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

const BENCH: &str = env!("CARGO_BIN_EXE_bench");

pub fn in_repository(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

pub struct Sandbox(TempDir);

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().expect("a temporary folder"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    /// Copies a file or a folder of the repository.
    pub fn copy(&self, from: &str, to: &str) {
        match std::fs::read_dir(in_repository(from)) {
            Ok(entries) => entries
                .map(|entry| entry.unwrap().file_name().into_string().unwrap())
                .for_each(|name| self.copy(&format!("{from}/{name}"), &format!("{to}/{name}"))),
            Err(_) => drop(self.write(to, std::fs::read(in_repository(from)).unwrap())),
        }
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
    }

    #[track_caller]
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    #[track_caller]
    pub fn json_lines(&self, name: &str) -> Vec<Value> {
        self.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// `bench` with a command line that is split as a shell would, to adjust or to spawn.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(BENCH);
        command.args(shlex::split(line).expect("balanced quotes"));
        command
    }

    /// Runs a shell's command line, with `bench` on the PATH.
    pub fn shell(&self, line: &str) -> Finished {
        let path = format!("{}:{}", Path::new(BENCH).parent().unwrap().display(), std::env::var("PATH").unwrap());
        self.program("sh").args(["-c", line]).env("PATH", path).output().expect("sh runs").into()
    }

    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.current_dir(self.0.path()).stdin(Stdio::null());
        command.env("HOME", self.path("home")).env("BENCH_CONFIG_DIR", self.path("config")).env("NO_COLOR", "1");
        command.env_remove("GITHUB_ACTIONS").env_remove("GITHUB_STEP_SUMMARY");
        command
    }

    /// Starts `bench`, to signal it later.
    pub fn spawn(&self, line: &str) -> Child {
        self.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("the binary runs")
    }

    /// Runs `bench` to its end.
    pub fn bench(&self, line: &str) -> Finished {
        self.command(line).output().expect("the binary runs").into()
    }

    /// [`Self::bench`], with one more environment variable.
    pub fn bench_with(&self, variable: &str, value: impl AsRef<OsStr>, line: &str) -> Finished {
        self.command(line).env(variable, value).output().expect("the binary runs").into()
    }

    /// The scripted server as a program, for an arm that bench starts. It takes the flags of [`super::Script`].
    pub fn scripted_server() -> PathBuf {
        let program = Path::new(BENCH).with_file_name("examples").join("scripted_server");
        assert!(
            program.exists(),
            "`cargo test` builds it, but with `--test` add `--example scripted_server` to a build"
        );
        program
    }
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\nstdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that stderr holds `words`.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "stderr lacks `{words}`:\n{}", self.stderr);
        self
    }

    /// Asserts that stdout holds `words`.
    #[track_caller]
    pub fn prints(self, words: &str) -> Self {
        assert!(self.stdout.contains(words), "stdout lacks `{words}`:\n{}", self.stdout);
        self
    }
}
