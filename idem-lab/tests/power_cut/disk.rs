//! A disk that promises only what has been synced.

use std::io;
use std::path::Path;

use crate::tape::{Change, FILES};

#[derive(Default)]
pub struct Disk<'a> {
    synced: [Vec<u8>; FILES.len()],
    /// Each with its position on the tape.
    unsynced: [Vec<(usize, &'a Change)>; FILES.len()],
}

impl<'a> Disk<'a> {
    pub fn change(&mut self, file: usize, position: usize, change: &'a Change) {
        self.unsynced[file].push((position, change));
    }

    pub fn sync(&mut self, file: usize, began: usize) {
        let covered = self.unsynced[file].extract_if(.., |(position, _)| *position < began);
        covered.for_each(|(_, change)| apply(change, &mut self.synced[file]));
    }

    /// Writes the files as a cut would leave them now. `fate` is asked about each unsynced change.
    pub fn cut(&self, folder: &Path, mut fate: impl FnMut() -> Fate) -> io::Result<()> {
        for (file, name) in FILES.iter().enumerate() {
            let mut content = self.synced[file].clone();
            for (_, change) in &self.unsynced[file] {
                match (fate(), change) {
                    (Fate::Lost, _) => {}
                    (Fate::OnlyLength, Change::Write { at, bytes }) => {
                        content.resize(content.len().max(at + bytes.len()), 0);
                    }
                    _ => apply(change, &mut content),
                }
            }
            std::fs::write(folder.join(name), content)?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub enum Fate {
    Kept,
    Lost,
    /// The file's new length reached the disk, and zeros stand where it grew.
    OnlyLength,
}

fn apply(change: &Change, content: &mut Vec<u8>) {
    match change {
        Change::Write { at, bytes } => {
            content.resize(content.len().max(at + bytes.len()), 0);
            content[*at..][..bytes.len()].copy_from_slice(bytes);
        }
        Change::Truncate { length } => content.resize(*length, 0),
    }
}
