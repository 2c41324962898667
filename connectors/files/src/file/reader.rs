use arrow::array::{Array, BooleanArray};
use hybrid_source::{BlockingSplitReader, Error, ErrorKind, FetchContext, Result, SourceContext};
use hybrid_source_records::Records;
use hybrid_source_records::assemble::Assembler;
use hybrid_source_records::fault::{Fault, screen};
use hybrid_source_records::notes::Origin;

use super::{Ending, FileSource, FileSplit};
use crate::format::{Chunk, FileReader, Position, Request, prefix_checksum};
use crate::store::changed;
use crate::turns::Turns;

type Context = FetchContext<FileSplit, Records>;

/// Reads a batch at a time.
pub(super) struct FileSplitReader {
    source: FileSource,
    assembler: Assembler,
    keeps_summary: bool,
    turns: Turns<FileSplit, FileReader>,
}

impl FileSplitReader {
    pub(super) fn new(source: FileSource, context: &SourceContext<Records>) -> Result<Self> {
        let assembler = Assembler::new(context.schema())?;
        Ok(Self { source, assembler, keeps_summary: context.is_followed(), turns: Turns::new(context) })
    }

    /// Gives how far in time the split has come, or `None` at its end.
    fn read(&mut self, split: &mut FileSplit, open: &mut Option<FileReader>, context: &Context) -> Result<Option<i64>> {
        let mut file = match open.take() {
            Some(file) => file,
            None if split.mendable.is_some() && !self.follow_mending(split)? => return Ok(None),
            None => {
                self.assembler.schema().notes().tally(Origin::Files).credit(split.position.rows);
                let whole = Request::whole(&self.source.files.read, self.assembler.schema());
                let request = Request { part: split.part.clone(), from: split.position, ..whole };
                FileReader::open(&self.source.files.store, &split.entry, &request)?
            }
        };
        let Some(mut chunk) = file.next(&mut self.assembler)? else { return Ok(None) };
        if matches!(self.source.ending, Ending::Before(_) | Ending::Newest) {
            require_times(&mut chunk);
        }
        self.assembler.schema().judge_faults(Origin::Files, &chunk.records, &mut chunk.faults);
        let screened =
            screen(self.assembler.schema(), chunk.records.clone(), &chunk.faults, |row| file.place(&chunk, row))?;
        let read = screened.stop.as_ref().map_or(chunk.records.len(), |(row, _)| *row);
        if self.keeps_summary {
            let before = if let Ending::Before(at) = self.source.ending { at } else { i64::MAX };
            split.summary.add(&chunk.records.slice(0, read), &chunk.faults, before);
        }
        (split.position, split.mendable) = (chunk.position(read), None);
        split.progress = file.progress(split.position).unwrap_or(0.0).min(1.0) as f32;
        let records = match self.source.ending {
            Ending::Before(at) => {
                screened.records.filter(&BooleanArray::from_unary(screened.records.timestamps(), |time| time < at))?
            }
            _ => screened.records,
        };
        let reached = split.is_ordered.then(|| records.last_event_time()).flatten().or(split.least_time);
        context.emit(split.clone(), records);
        *open = Some(file);
        screened.stop.map_or(Ok(Some(reached.unwrap_or(i64::MIN))), |(_, error)| Err(error))
    }

    /// Lets the user correct the file, as long as what was delivered stays as it is.
    fn allow_mending(&self, split: &mut FileSplit) -> Option<()> {
        let delivered = if split.position.rows == 0 { 0 } else { split.position.mark.byte };
        if self.source.files.store.is_known_table() || !split.is_whole() || (delivered == 0 && split.position.rows > 0)
        {
            return None;
        }
        split.mendable = Some(prefix_checksum(&self.source.files.store.object(&split.entry).ok()?, delivered).ok()?);
        Some(())
    }

    /// False if the bad file was taken away.
    fn follow_mending(&self, split: &mut FileSplit) -> Result<bool> {
        let store = &self.source.files.store;
        match store.current(&split.entry)? {
            Some(now) if now == split.entry => {}
            Some(now) if split.position.rows == 0 => (split.entry, split.position) = (now, Position::default()),
            Some(now) if Some(prefix_checksum(&store.object(&now)?, split.position.mark.byte)?) == split.mendable => {
                split.entry = now
            }
            Some(_) => return Err(changed(&store.name(split.path()))),
            None if split.position.rows == 0 => {
                tracing::warn!(
                    "going on without {}, which could not be read and has been removed",
                    store.name(split.path())
                );
                return Ok(false);
            }
            None => {}
        }
        Ok(true)
    }
}

fn require_times(chunk: &mut Chunk) {
    let times = chunk.records.timestamps();
    if times.null_count() > 0 {
        let reason = "it has no time, which a handoff by time needs; name the field in value.timestamp_field";
        chunk.faults.extend((0..times.len()).filter(|&row| times.is_null(row)).map(|row| Fault::new(row, reason)));
        chunk.faults.sort_by_key(|fault| fault.row);
        chunk.faults.dedup_by_key(|fault| fault.row);
    }
}

impl BlockingSplitReader for FileSplitReader {
    type Split = FileSplit;
    type Batch = Records;

    fn add_splits(&mut self, splits: Vec<FileSplit>) -> Result<()> {
        for split in splits {
            let time = split.least_time.unwrap_or(i64::MIN);
            self.turns.add(split, time);
        }
        Ok(())
    }

    fn fetch(&mut self, context: &Context) -> Result<()> {
        let Some(mut turn) = self.turns.take(context) else { return Ok(()) };
        let outcome = self.read(&mut turn.split, &mut turn.work, context);
        let split = &mut turn.split;
        match outcome {
            Ok(Some(reached)) => drop(self.turns.put_back(turn, reached)),
            Ok(None) => context.finish(turn.split),
            Err(error)
                if matches!(error.kind(), ErrorKind::Data | ErrorKind::Config)
                    && self.allow_mending(split).is_some() =>
            {
                let mend = match split.rows() {
                    0 => "correct the file, or move it away to go on without its rows",
                    _ => "correct the file from there on",
                };
                context.advance(turn.split);
                let help = match error.help() {
                    // A setting is the likelier cause.
                    Some(help) if error.kind() == ErrorKind::Config => help.to_owned(),
                    Some(help) => format!("{help}; or {mend}, and run again"),
                    None => format!("{mend}, and run again"),
                };
                return Err(Error::with_help(error, help));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
