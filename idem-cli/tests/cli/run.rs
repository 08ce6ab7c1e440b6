//! Running the binary, and judging how it ended.

use std::process::{Command, Output};

use serde_json::Value;

pub fn idem<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_idem"));
    command.env_remove("DATABASE_URL").args(arguments);
    command
}

pub trait Run {
    fn finish(&mut self) -> Output;

    /// Standard output, after a success.
    fn text(&mut self) -> String {
        let output = self.finish();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Standard error, after an orderly failure that printed no answer and named `cause`.
    fn refusal(&mut self, cause: &str) -> String {
        let output = self.finish();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(matches!(output.status.code(), Some(1 | 2)), "{}: {message}", output.status);
        assert!(output.stdout.is_empty() && message.contains(cause), "{cause}: {message}");
        message
    }

    fn json(&mut self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }
}

impl Run for Command {
    fn finish(&mut self) -> Output {
        self.output().unwrap()
    }
}
