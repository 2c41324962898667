//! One run's files, from their hidden names to their final ones. Every call here blocks.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use hybrid_source::{Error, Recovery, Result};

use super::Settings;
use super::encode::{Chunk, Joiner};
use super::folder::{Folder, Upload};

const MOST_OPEN_FILES: usize = 16;

pub(super) struct Staging {
    settings: Arc<Settings>,
    folder: Folder,
    schema: SchemaRef,
    job: u128,
    claim: u64,
    count: u64,
    /// The one written last is at the end.
    open: Vec<OpenFile>,
    /// The final names of the files begun since the last checkpoint, oldest first.
    unprepared: Vec<String>,
    is_tidy: bool,
}

struct OpenFile {
    subfolder: String,
    staged: String,
    joiner: Joiner,
    upload: Upload,
    size: u64,
}

impl Staging {
    pub(super) fn new(settings: Arc<Settings>, folder: Folder, schema: SchemaRef, job: u128, claim: u64) -> Self {
        Self {
            settings,
            folder,
            schema,
            job,
            claim,
            count: 0,
            open: Vec::new(),
            unprepared: Vec::new(),
            is_tidy: false,
        }
    }

    /// `subfolder` is empty, or ends in `/`.
    pub(super) fn append(&mut self, subfolder: String, chunk: Chunk) -> Result<()> {
        let mut file = match self.open.iter().position(|file| file.subfolder == subfolder) {
            Some(place) => self.open.remove(place),
            None => self.begin(subfolder)?,
        };
        let bytes = file.joiner.join(chunk)?;
        file.size += bytes.len() as u64;
        self.folder.append(&file.staged, &mut file.upload, bytes)?;
        if file.size >= self.settings.roll {
            return self.close(file);
        }
        self.open.push(file);
        Ok(())
    }

    /// Ends the open files, so that later chunks go to files with this schema.
    pub(super) fn change_schema(&mut self, schema: SchemaRef) -> Result<()> {
        self.schema = schema;
        self.close_all()
    }

    fn close_all(&mut self) -> Result<()> {
        std::mem::take(&mut self.open).into_iter().try_for_each(|file| self.close(file))
    }

    /// From here on the files may be in a checkpoint, so this run never deletes them.
    pub(super) fn prepare(&mut self) -> Result<Vec<String>> {
        self.close_all()?;
        Ok(std::mem::take(&mut self.unprepared))
    }

    pub(super) fn publish(&self, files: &[String]) -> Result<Recovery> {
        let mut outcome = Recovery::Committed;
        for file in files {
            if !self.folder.rename(&staged_name(file), file)? {
                let message =
                    format!("{} is gone, and may never have been seen under that name", self.folder.name(file));
                outcome = Recovery::Unknown(Error::failed(message));
            }
        }
        Ok(outcome)
    }

    /// For a run's first commit: the job's id is saved by then, and the checkpoint before it is settled.
    /// A higher claim is that of a newer run, whose files must stay.
    pub(super) fn tidy_once(&mut self) -> Result<()> {
        if !self.is_tidy {
            self.folder.take_ownership(self.job)?;
            let mut abandoned =
                self.folder.list()?.into_iter().filter(|file| claim_of(file).is_some_and(|claim| claim < self.claim));
            abandoned.try_for_each(|file| self.folder.delete(&file))?;
            self.is_tidy = true;
        }
        Ok(())
    }

    pub(super) fn discard(&mut self) -> Result<()> {
        self.open.clear();
        std::mem::take(&mut self.unprepared).iter().try_for_each(|file| self.folder.delete(&staged_name(file)))
    }

    fn begin(&mut self, subfolder: String) -> Result<OpenFile> {
        if self.open.len() == MOST_OPEN_FILES {
            let stalest = self.open.remove(0);
            self.close(stalest)?;
        }
        let name = format!("{subfolder}part-{:012}-{:09}.{}", self.claim, self.count, self.settings.format.extension());
        let staged = staged_name(&name);
        self.count += 1;
        self.unprepared.push(name);
        let upload = self.folder.create(&staged)?;
        Ok(OpenFile { subfolder, staged, joiner: Joiner::new(self.schema.clone()), upload, size: 0 })
    }

    fn close(&self, mut file: OpenFile) -> Result<()> {
        self.folder.append(&file.staged, &mut file.upload, file.joiner.finish()?)?;
        self.folder.close(&file.staged, file.upload)
    }
}

/// Some readers skip a file by its prefix, and others by its suffix.
fn staged_name(file: &str) -> String {
    let (subfolder, name) = file.split_at(file.rfind('/').map_or(0, |slash| slash + 1));
    format!("{subfolder}.{name}.inprogress")
}

/// `None` for anything but a staged file of this job. Another job may write to a folder inside this one.
fn claim_of(path: &str) -> Option<u64> {
    let mut parts = path.rsplit('/');
    let name = parts.next()?.strip_prefix(".part-")?.strip_suffix(".inprogress")?;
    let is_ours = parts.all(|folder| folder.starts_with("date=") || folder.starts_with("hour="));
    name.split_once('-')?.0.parse().ok().filter(|_| is_ours)
}
