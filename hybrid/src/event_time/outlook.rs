/// How early some records that have not been read may be. Variants are ordered from early to late.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Unread {
    /// Of any time.
    #[default]
    Unknown,
    /// No split begins earlier than one that was first assigned before it.
    InOrder,
    /// From this time on, give or take the strategy's delay.
    From(i64),
    /// There are none.
    Nothing,
}

/// What a split or an enumerator knows of the event times ahead. It only lets the watermark move
/// sooner or more safely than the default, so most connectors never make one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Outlook {
    pub(crate) unread: Unread,
    pub(crate) sequel: Unread,
    pub(crate) slowest: Option<i64>,
    pub(crate) is_followed: bool,
}

impl Outlook {
    /// `unread` is the rest of a split, or the splits that an enumerator holds.
    ///
    /// `sequel` is what the chain's next source has to give: for a finished split, of the same
    /// sequence, such as a partition; for an enumerator, of sequences that no split stands for.
    /// Where a split's sequel is unknown, its watermark holds the stream's until the switch.
    pub fn new(unread: Unread, sequel: Unread) -> Self {
        Self { unread, sequel, slowest: None, is_followed: false }
    }

    /// For a split that is not in time order, such as one that merges partitions: its watermark
    /// stays where a record of this time would put it.
    #[must_use]
    pub fn held_to(self, slowest: i64) -> Self {
        Self { slowest: Some(slowest), ..self }
    }
}
