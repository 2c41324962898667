//! A source that ends at once, to come before one that is under test.

use std::marker::PhantomData;

use hybrid_source::{
    Batch, BlockingSplitReader, Boundedness, FetchContext, OwnerEnumerator, Result, Source, SourceContext,
    SourceReaderBase,
};

use crate::doubles::LogSplit;

pub(super) struct Nothing<B>(pub(super) PhantomData<B>);

impl<B: Batch> Source for Nothing<B> {
    type Batch = B;
    type Split = LogSplit;
    type Start = ();
    type Enumerator = OwnerEnumerator<LogSplit>;
    type Reader = SourceReaderBase<LogSplit, B>;

    fn identity(&self) -> String {
        "nothing".into()
    }

    fn boundedness(&self) -> Boundedness {
        Boundedness::Bounded
    }

    async fn create_enumerator(&self, _: Option<()>, _: &SourceContext<B>) -> Result<Self::Enumerator> {
        Ok(OwnerEnumerator::new([]))
    }

    async fn restore_enumerator(&self, (): (), _: &SourceContext<B>) -> Result<Self::Enumerator> {
        Ok(OwnerEnumerator::restore())
    }

    fn create_reader(&self, _: &SourceContext<B>) -> Result<Self::Reader> {
        Ok(SourceReaderBase::blocking(Self(PhantomData)))
    }
}

impl<B: Batch> BlockingSplitReader for Nothing<B> {
    type Split = LogSplit;
    type Batch = B;

    fn add_splits(&mut self, _: Vec<LogSplit>) -> Result<()> {
        Ok(())
    }

    fn fetch(&mut self, _: &FetchContext<LogSplit, B>) -> Result<()> {
        Ok(())
    }
}
