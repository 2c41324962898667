//! The source as a part of a hybrid. The other parts are the same kind of source, over data of their own.

use std::future::{Ready, ready};
use std::marker::PhantomData;

use hybrid_source::{Boundedness, Error, HybridSource, Result, SourceSwitchContext, Split};

use super::Fixture;
use super::nothing::Nothing;
use super::probe::Probe;
use super::session::{BatchOf, Delivered, Session, check, uneven};
use crate::lock;

type Switch<F> = SourceSwitchContext<Probe<<F as Fixture>::Source>>;

impl<F: Fixture> Session<F> {
    pub(super) fn chain(&self, parts: usize, last: Boundedness) -> HybridSource<BatchOf<F>> {
        if F::IS_ONLY_LIVE {
            let chain = HybridSource::builder(Nothing(PhantomData));
            return chain.followed_by(self.source(parts - 1, Boundedness::Unbounded)).build();
        }
        let mut chain = HybridSource::builder(self.source(0, Boundedness::Bounded));
        for part in 1..parts {
            let source = self.source(part, if part + 1 == parts { last } else { Boundedness::Bounded });
            chain = chain.then(source, self.expect_finished_splits(part - 1)).without_back();
        }
        chain.build()
    }

    /// A switch function that must see every split that gave a batch.
    fn expect_finished_splits(&self, part: usize) -> impl Fn(Switch<F>) -> Ready<Result<()>> + use<F> {
        let controls = self.controls.clone();
        move |switch| {
            let finished: Vec<_> = switch.previous_splits().iter().map(Split::id).collect();
            let controls = lock(&controls);
            ready(match controls.splits_read.iter().find(|(of, id)| *of == part && !finished.contains(id)) {
                Some((_, id)) => Err(Error::handoff(format!("the switch function did not see finished split `{id}`"))),
                None => Ok(()),
            })
        }
    }

    pub(super) fn verify_sequence(&self, delivered: &[Delivered]) {
        if let Some(pair) = delivered.windows(2).find(|pair| pair[0].0 > pair[1].0) {
            self.broken(format_args!(
                "a record of source {} came after one of source {}",
                pair[1].0 + 1,
                pair[0].0 + 1
            ));
        }
    }
}

/// The lengths of a source that comes before the last. One that never ends cannot.
pub(super) fn earlier<F: Fixture>(lengths: &[i64]) -> &[i64] {
    if F::IS_ONLY_LIVE { &[] } else { lengths }
}

/// Reads the chain once with failing readers, and once with a crash after every batch and every switch.
fn read_chain<F: Fixture>(rule: &'static str, parts: &[&[i64]]) {
    check::<F>(rule, parts, async |session| {
        let chain = || session.chain(parts.len(), Boundedness::Bounded);
        lock(&session.controls).failures = [2, 3, 3].into();
        let mut run = session.start(chain(), 3, None).await;
        session.finish(&mut run).await;
        session.verify_sequence(&run.delivered);

        *lock(&session.controls) = Default::default();
        session.verify_sequence(&session.finish_crashing(chain).await.delivered);
    });
}

/// The source is read whole, through failures and crashes, before the next begins.
pub fn works_first_in_a_hybrid<F: Fixture>() {
    read_chain::<F>("a source hands over to the next once it has finished every split", &[&uneven::<F>(), &[2]]);
}

/// The source begins at one switch and ends at another, after a source with no splits at all.
pub fn works_in_the_middle_of_a_hybrid<F: Fixture>() {
    read_chain::<F>("a source that was started by a switch also ends with one", &[&[], &uneven::<F>(), &[2]]);
}

/// The source begins at a switch, and its end ends the chain.
pub fn works_last_in_a_hybrid<F: Fixture>() {
    read_chain::<F>("a source that was started by a switch is read whole", &[earlier::<F>(&[2]), &uneven::<F>()]);
}
