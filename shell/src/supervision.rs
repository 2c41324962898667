//! The flags with which the service starts a command. They are not for users.

#[derive(Clone, Default, clap::Args)]
pub struct Supervision {
    /// Keep checkpoints at this place, need a sink, and exit with 0 only at the end of the input.
    #[arg(long, hide = true, value_name = "URL")]
    pub supervised_at: Option<String>,
    /// In place of the job's own.
    #[arg(long, hide = true)]
    pub parallelism: Option<u32>,
    /// Print the records, and write and commit nothing.
    #[arg(long, hide = true)]
    pub preview: bool,
}
