//! Keeps the manual's snippets under test, and its links alive.

use std::fs;
use std::path::{Path, PathBuf};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    docs.chain(["README.md".into()])
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

#[test]
fn every_rust_snippet_is_a_doctest() {
    let doctests = include_str!("../src/manual.rs");
    for (path, text) in pages().iter().filter(|(_, text)| text.contains("```rust")) {
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(doctests.contains(&format!("{name}\"")), "add {name} to src/manual.rs");
        assert!(!text.contains("```rust,ignore"), "{name} ignores a snippet");
    }
}

#[test]
fn every_link_to_a_file_leads_somewhere() {
    for (path, text) in pages() {
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.contains("://")) {
            let folder = path.parent().unwrap();
            assert!(
                Path::new(".").join(folder).join(target).exists(),
                "{path:?} links to {target}"
            );
        }
    }
}
