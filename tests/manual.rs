//! Keeps the manual's snippets under test, and its links alive.

use std::fs;
use std::path::PathBuf;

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

/// A heading's anchor, as GitHub makes it.
fn anchor(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
    Some(title.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-"))
}

#[test]
fn every_link_to_a_file_or_a_heading_leads_somewhere() {
    for (path, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{path:?} links to {link}");
            if !heading.is_empty() {
                let page = fs::read_to_string(target).unwrap();
                let found = page.lines().filter_map(anchor).any(|anchor| anchor == heading);
                assert!(found, "{path:?} links to {link}, which has no such heading");
            }
        }
    }
}
