//! A disk in memory, whose power can be cut.

use std::sync::{Arc, Mutex};

use redb::{BackendError, StorageBackend, backends::InMemoryBackend};

type Result<T = ()> = std::result::Result<T, BackendError>;

#[derive(Clone, Debug, Default)]
pub struct Disk {
    written: Arc<InMemoryBackend>,
    synced: Arc<Mutex<Vec<u8>>>,
}

impl Disk {
    /// Another disk, with only the bytes that were synced to this one.
    pub fn after_power_cut(&self) -> Result<Self> {
        let (disk, synced) = (Self::default(), self.synced.lock().unwrap());
        disk.set_len(synced.len() as u64)?;
        disk.write(0, &synced)?;
        disk.sync_data()?;
        Ok(disk)
    }
}

impl StorageBackend for Disk {
    fn len(&self) -> Result<u64> {
        self.written.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result {
        self.written.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result {
        self.written.set_len(len)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result {
        self.written.write(offset, data)
    }

    fn sync_data(&self) -> Result {
        let mut bytes = vec![0; self.len()? as usize];
        self.read(0, &mut bytes)?;
        *self.synced.lock().unwrap() = bytes;
        Ok(())
    }
}
