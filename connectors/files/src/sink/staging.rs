//! One run's files, from their hidden names to their final ones. Every call here blocks.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use hybrid_source::{Coverage, Error, Recovery, Result};

use super::encode::{Chunk, Joiner};
use super::folder::{Commit, Folder, Upload};
use super::indexing::{self, Frontier};
use super::names::{Number, staged_name};
use super::{Columns, FileSinkState, Settings};
use crate::index::{Index, IndexedFile, Shares, Summer};

pub(super) const MOST_OPEN_FILES: usize = 16;

pub(super) struct Staging {
    settings: Arc<Settings>,
    folder: Folder,
    schema: SchemaRef,
    job: u128,
    next: Number,
    /// The last file that was prepared, in this run or an earlier one.
    last: Number,
    /// The last commit that the folder knows of.
    pub(super) committed: Option<Commit>,
    /// The one written last is at the end.
    open: Vec<OpenFile>,
    /// The final names of the files begun since the last checkpoint, oldest first.
    unprepared: Vec<String>,
    /// Those of them that have ended.
    closed: Vec<(IndexedFile, Shares)>,
    frontier: Frontier,
    is_tidy: bool,
}

struct OpenFile {
    subfolder: String,
    name: String,
    staged: String,
    shares: Shares,
    joiner: Joiner,
    upload: Upload,
    summer: Summer,
}

impl Staging {
    pub(super) fn open(
        settings: Arc<Settings>,
        schema: SchemaRef,
        state: Option<FileSinkState>,
        job: u128,
        claim: u64,
    ) -> Result<Self> {
        let folder = settings.place.open()?;
        let committed = folder.last_commit()?;
        let last =
            committed.map(|commit| commit.last).max(state.as_ref().and_then(|state| state.last)).unwrap_or_default();
        // Checkpoints that were restored from a backup count from a lower number, and no name may be used twice.
        let highest = last.claim.max(state.as_ref().map_or(0, |state| state.claim));
        let next = Number { claim: claim.max(highest.saturating_add(1)), count: 0 };
        Ok(Self {
            settings,
            folder,
            schema,
            job,
            next,
            last,
            committed,
            open: Vec::new(),
            unprepared: Vec::new(),
            closed: Vec::new(),
            frontier: state.map(|state| state.frontier).unwrap_or_default(),
            is_tidy: false,
        })
    }

    /// `subfolder` is empty, or ends in `/`.
    pub(super) fn append(&mut self, subfolder: String, chunk: Chunk, shares: Shares) -> Result<()> {
        let mut file = match self.open.iter().position(|file| file.subfolder == subfolder) {
            Some(place) => self.open.remove(place),
            None => self.begin(subfolder)?,
        };
        file.shares.append(shares);
        let bytes = file.joiner.join(chunk)?;
        file.summer.add(&bytes);
        self.folder.append(&file.staged, &mut file.upload, bytes)?;
        if file.summer.size >= self.settings.roll {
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

    /// From here on the files may be in a checkpoint, so this run never deletes them. If the job may have left
    /// out records, the commit covers nothing.
    pub(super) fn prepare(&mut self, coverage: Vec<Coverage>, may_lack_records: bool) -> Result<FileSinkState> {
        self.close_all()?;
        if may_lack_records {
            self.frontier = Frontier::after_uncounted_rows();
        }
        let (files, closed) = (std::mem::take(&mut self.unprepared), std::mem::take(&mut self.closed));
        let entry = if self.settings.columns == Columns::Fields {
            self.frontier = Frontier::after_uncounted_rows();
            Index::default()
        } else {
            self.frontier.advance(closed, coverage)
        };
        Ok(FileSinkState {
            files,
            claim: self.next.claim,
            last: Some(self.last),
            entry,
            frontier: self.frontier.clone(),
        })
    }

    /// The index comes after the files, so that it never lists one which is yet to be shown.
    pub(super) fn publish(&mut self, FileSinkState { files, entry, .. }: &FileSinkState) -> Result<Recovery> {
        let Some((name, last)) = files.last().and_then(|name| Some((name, Number::of(name)?))) else {
            return self.index(entry).map(|()| Recovery::Committed);
        };
        let (begun, shown) = (Commit { last, is_shown: false }, Commit { last, is_shown: true });
        // A reader may have taken the files away since.
        if self.committed == Some(shown) {
            return Ok(Recovery::Committed);
        }
        self.note(name, begun)?;
        let mut outcome = Recovery::Committed;
        for file in files {
            if !self.folder.rename(&staged_name(file), file)? {
                let message =
                    format!("{} is gone, and may never have been seen under that name", self.folder.name(file));
                outcome = Recovery::Unknown(Error::failed(message));
            }
        }
        if matches!(outcome, Recovery::Committed) {
            self.index(entry)?;
            self.note(name, shown)?;
        }
        Ok(outcome)
    }

    fn index(&self, entry: &Index) -> Result<()> {
        if entry.is_empty() { Ok(()) } else { indexing::append(&self.folder, entry) }
    }

    fn note(&mut self, last_file: &str, commit: Commit) -> Result<()> {
        if Some(commit) > self.committed {
            self.folder.note_commit(last_file, commit.is_shown)?;
            self.committed = Some(commit);
        }
        Ok(())
    }

    /// For a run's first commit: the job's id is saved by then, and the checkpoint before it is settled.
    /// A higher claim is that of a newer run, whose files must stay.
    pub(super) fn tidy_once(&mut self) -> Result<()> {
        if !self.is_tidy {
            self.folder.take_ownership(self.job)?;
            let is_abandoned = |file: &String| Number::of_staged(file).is_some_and(|own| own.claim < self.next.claim);
            let mut abandoned = self.folder.list()?.into_iter().filter(is_abandoned);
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
        let name = format!("{subfolder}{}.{}", self.next, self.settings.format.extension());
        let staged = staged_name(&name);
        self.last = self.next;
        self.next.count += 1;
        self.unprepared.push(name.clone());
        let upload = self.folder.create(&staged)?;
        let (joiner, shares) = (Joiner::new(self.schema.clone()), Shares::default());
        Ok(OpenFile { subfolder, name, staged, shares, joiner, upload, summer: Summer::default() })
    }

    fn close(&mut self, mut file: OpenFile) -> Result<()> {
        let footer = file.joiner.finish()?;
        file.summer.add(&footer);
        let indexed = IndexedFile { path: file.name.into(), size: file.summer.size, checksums: file.summer.finish() };
        self.closed.push((indexed, file.shares));
        self.folder.append(&file.staged, &mut file.upload, footer)?;
        self.folder.close(&file.staged, file.upload)
    }
}
