//! Clean-up that happens even when this process is killed, or its owner is a static.

use std::ffi::OsStr;
use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// A shell that runs a script once the last write end of its input is closed.
#[derive(Debug)]
pub struct Watchdog {
    // Fields drop in order: the pipe has to close before the shell is waited for.
    pipe: PipeWriter,
    _shell: Awaited,
}

impl Watchdog {
    /// Runs `script`, with `target` as `$1`, when the value drops or the process ends.
    ///
    /// # Errors
    ///
    /// If `/bin/sh` cannot be run.
    pub fn spawn(script: &str, target: impl AsRef<OsStr>) -> io::Result<Self> {
        let (input, pipe) = io::pipe()?;
        let shell = Command::new("/bin/sh")
            .arg("-c")
            .arg(format!("trap '' HUP INT TERM; read -r _; {script}"))
            .arg("idem-watchdog")
            .arg(target)
            .stdin(input)
            // A test runner waits for everything that holds the test's output.
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Ctrl-C and runners' timeouts signal the test's whole group.
            .process_group(0)
            .spawn()?;
        Ok(Self { pipe, _shell: Awaited(shell) })
    }

    /// Makes the script wait for `command` too, so that it cannot recreate what was cleaned up.
    ///
    /// # Errors
    ///
    /// If the process is out of file descriptors.
    pub fn wait_for(&self, command: &mut Command) -> io::Result<()> {
        command.stdin(self.pipe.try_clone()?).process_group(0);
        Ok(())
    }
}

#[derive(Debug)]
struct Awaited(Child);

impl Drop for Awaited {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
