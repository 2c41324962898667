//! Decides what becomes of each job. There is no I/O here, and no clock.
//!
//! | Its instance | The job |
//! |---|---|
//! | Exits with 0 | Is finished |
//! | Exits with 2 or 3 | Has failed, until a person changes something |
//! | Ends otherwise, vanishes, stalls or does not start | Gets another, later each time, and fails after ten in a row |
//! | Is in a cluster that does not answer | Gets another in its next cluster, which fences the first |

mod orders;
mod scale;
#[cfg(test)]
mod simulation;
mod world;

use std::borrow::Cow;

pub(crate) use orders::{Orders, orders};
use scale::Scaler;
pub(crate) use world::{Limits, Phase, Seen, View, World};

use crate::Millis;
use crate::job::{EventKind, Instance, Job, State, StopReason, Stray};
use crate::progress::Progress;

const MOST_FAILURES: u32 = 10;
const LONGEST_PAUSE: Millis = 60_000;
/// An instance that lasts so long has not failed for the reason that the one before it did.
const SOUND_AFTER: Millis = 60_000;
const START_WITHIN: Millis = 180_000;
/// A cluster kills an instance that has not stopped by then.
pub(crate) const STOP_WITHIN: Millis = 30_000;
const GONE_WITHIN: Millis = STOP_WITHIN + 15_000;
/// A cluster has the orders of a saved change by then.
const ORDERS_WITHIN: Millis = 1000;
/// Its `/status` may be out of the service's reach.
const RUNS_AFTER: Millis = 10_000;

/// What has been seen of a job's instance. It is lost with the service, which only delays a decision.
#[derive(Default)]
pub(crate) struct Watch {
    instance: String,
    was_seen: bool,
    has_committed: bool,
    /// The last progress that showed work, or nothing to do.
    moved: Option<Progress>,
    /// When its cluster last failed to answer.
    cut_off_at: Millis,
    scaler: Scaler,
    /// Since when the next instance has waited for an earlier one to end.
    held_since: Option<Millis>,
}

/// What the watchdog must do with a job, beside saving it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    None,
    /// Keep a stray instance from committing any more.
    Fence,
    DiscardCheckpoint,
    Forget,
}

/// Changes `job` only where something has happened.
pub(crate) fn reconcile(job: &mut Cow<'_, Job>, watch: &mut Watch, world: &World) -> Step {
    let may_run_it = |cluster: &String| world.may_run(&job.name, cluster, job.instance.as_ref());
    if !job.lost_in.iter().all(may_run_it) {
        let left = job.lost_in.iter().filter(|cluster| may_run_it(cluster)).cloned().collect();
        job.to_mut().lost_in = left;
    }
    if job.instance.is_some() {
        follow(job, watch, world);
    }
    if job.instance.is_some() {
        return Step::None;
    }
    if job.stray == Some(Stray::Loose) && (!job.should_run() || job.discards_checkpoint) {
        return Step::Fence;
    }
    let is_alone = !world.shows_any(&job.name);
    if job.discards_checkpoint || job.is_deleted {
        // Without its checkpoint, nothing would fence an instance that still runs.
        return match (is_alone && job.lost_in.is_empty(), job.discards_checkpoint) {
            (true, true) => Step::DiscardCheckpoint,
            (true, false) => Step::Forget,
            (false, _) => Step::None,
        };
    }
    if job.should_run() && world.now >= job.retry_at {
        // One that is on its way out may as well commit first.
        if is_alone || world.now - *watch.held_since.get_or_insert(world.now) > GONE_WITHIN {
            start(job, world);
        }
    } else if !job.should_run() && !matches!(job.state, State::Stopped | State::Finished | State::Failed) {
        job.to_mut().state = State::Stopped;
    }
    Step::None
}

fn start(job: &mut Cow<'_, Job>, world: &World) {
    let Some(cluster) = world.choose_cluster(job) else {
        const NONE_ANSWERS: &str = "none of its clusters answers";
        if world.have_all_had_time() && job.error.as_deref() != Some(NONE_ANSWERS) {
            job.to_mut().note(EventKind::Error, NONE_ANSWERS, world.now);
        }
        return;
    };
    let job = job.to_mut();
    job.scale = job.definition.autoscale.map(|settings| job.scale.unwrap_or_else(|| scale::first(settings, &job.plan)));
    job.instances_made += 1;
    let id = format!("{}-{}-{}", job.name, job.revision, job.instances_made);
    job.note(EventKind::Started, format!("{id} starts in {cluster}"), world.now);
    let home = world.view(&cluster).and_then(|view| view.home.clone());
    let parallelism = job.scale.map(|scale| scale.readers);
    job.instance = Some(Instance {
        id,
        cluster,
        home,
        parallelism,
        started: world.now,
        has_answered: false,
        stop: None,
        ended: None,
        outcome: None,
    });
    if job.state != State::Restarting {
        job.state = State::Starting;
    }
}

fn follow(job: &mut Cow<'_, Job>, watch: &mut Watch, world: &World) {
    if !job.should_run() && job.instance.as_ref().is_some_and(|instance| instance.stop.is_none()) {
        job.to_mut().stop_instance(StopReason::Unwanted, world.now);
    }
    let Some(instance) = job.instance.clone() else { return };
    if watch.instance != instance.id {
        *watch = Watch { instance: instance.id.clone(), ..Watch::default() };
    }
    if world.answer_of(&instance.cluster).is_none() {
        watch.cut_off_at = world.now;
    }
    if world.view(&instance.cluster).is_none() {
        return give_up(
            job.to_mut(),
            &instance,
            &format!("the service has no cluster {} any more", instance.cluster),
            world.now,
        );
    }
    if world.is_silent(&instance.cluster) {
        // With nowhere else to go, it is best left running.
        if instance.stop.is_some() || world.choose_cluster(job).is_some() {
            give_up(job.to_mut(), &instance, &format!("the cluster {} does not answer", instance.cluster), world.now);
        }
        return;
    }
    let Some(view) = world.answer_of(&instance.cluster) else { return };
    if view.home != instance.home {
        return give_up(
            job.to_mut(),
            &instance,
            &format!("{} ran beside the service that led before", instance.id),
            world.now,
        );
    }
    let (phase, now) = (view.instances.get(&instance.id).map(|seen| &seen.phase), world.now);
    let age = now - instance.started.max(world.since);
    watch.was_seen |= phase.is_some();
    let was_sound = watch.has_committed || (watch.moved.is_some() && age > SOUND_AFTER);
    match (phase, instance.stop) {
        (None | Some(Phase::Ended { .. } | Phase::Refused(_)), Some(stop)) => {
            // An order to start it may have been on its way.
            if phase.is_some() || view.answered_at > Some(stop.time + ORDERS_WITHIN) {
                stopped(job.to_mut(), &instance, stop.reason, now);
            }
        }
        (Some(_), Some(stop)) if now - stop.time.max(world.since) > GONE_WITHIN => {
            give_up(job.to_mut(), &instance, &format!("{} does not stop", instance.id), now);
        }
        (Some(_), Some(_)) => {}
        (Some(Phase::Ended { code, message }), None) => ended(job.to_mut(), *code, message.as_deref(), was_sound, now),
        (None, None) if watch.was_seen => fail(job.to_mut(), &format!("{} has vanished", instance.id), was_sound, now),
        (Some(Phase::Refused(reason)), None) => not_started(job.to_mut(), &instance, reason, now),
        (Some(Phase::Waiting(reason)), None) if age > START_WITHIN => not_started(job.to_mut(), &instance, reason, now),
        (None, None) if age > START_WITHIN => not_started(job.to_mut(), &instance, "it never showed", now),
        (None | Some(Phase::Waiting(_)), None) => {}
        (Some(Phase::Running), None) => {
            let progress = world.progress.get(&instance.id);
            if job.state != State::Running && (progress.is_some_and(has_begun) || age > RUNS_AFTER) {
                let job = job.to_mut();
                (job.state, job.avoided) = (State::Running, None);
            }
            if progress.is_some() && !instance.has_answered {
                job.to_mut().instance.iter_mut().for_each(|own| own.has_answered = true);
            }
            progress.inspect(|progress| watch.note(progress));
            let moved_at = watch.moved.as_ref().map_or(world.since, |moved| moved.time).max(watch.cut_off_at);
            if instance.has_answered && now - moved_at > world.limits.stall_after {
                stalled(job.to_mut(), world);
            } else if let Some(progress) = progress {
                rescale(job, watch, progress, now);
            }
        }
    }
}

fn has_begun(progress: &std::sync::Arc<Progress>) -> bool {
    progress.records > 0 || progress.lag.is_some() || progress.backlog_bytes.is_some()
}

impl Watch {
    fn note(&mut self, progress: &Progress) {
        self.has_committed |= progress.committed > 0;
        let has_moved = |before: &Progress| {
            let has_work = progress.lag.is_some_and(|lag| lag > 0) || progress.reads_history();
            let has_read = progress.records + progress.skipped > before.records + before.skipped;
            let has_less_left = progress.lag < before.lag || progress.backlog_bytes < before.backlog_bytes;
            // An archive is scanned before its first record.
            let seconds = (progress.time - before.time) as f64 / 1000.0;
            let is_scanning = progress.records == 0 && progress.busy_seconds - before.busy_seconds > 0.05 * seconds;
            !has_work || has_read || has_less_left || is_scanning
        };
        if self.moved.as_ref().is_none_or(|before| progress.time > before.time && has_moved(before)) {
            self.moved = Some(Progress { partitions: Vec::new(), source: None, waiting_for: None, ..*progress });
        }
    }
}

fn stalled(job: &mut Job, world: &World) {
    let seconds = world.limits.stall_after / 1000;
    job.note(EventKind::Error, format!("it has made no progress for {seconds} seconds"), world.now);
    job.stop_instance(StopReason::Stalled, world.now);
    job.state = State::Restarting;
}

fn rescale(job: &mut Cow<'_, Job>, watch: &mut Watch, progress: &Progress, now: Millis) {
    if let Some((settings, scale)) = job.definition.autoscale.zip(job.scale)
        && let Some((next, why)) = watch.scaler.next(settings, scale, progress)
    {
        let job = job.to_mut();
        job.note(EventKind::Scaled, format!("from {} to {} readers, as {why}", scale.readers, next.readers), now);
        job.scale = Some(next);
        job.stop_instance(StopReason::Scaled, now);
    }
}

fn stopped(job: &mut Job, instance: &Instance, reason: StopReason, now: Millis) {
    job.end_instance("it was stopped", now);
    job.note(EventKind::Stopped, format!("{} has stopped", instance.id), now);
    job.restarts += u32::from(reason == StopReason::Stalled);
    if job.state == State::Running {
        job.state = State::Starting;
    }
}

/// The instance may well be running still.
fn give_up(job: &mut Job, instance: &Instance, reason: &str, now: Millis) {
    job.lost_in.insert(instance.cluster.clone());
    job.stray = Some(Stray::Loose);
    job.end_instance(reason, now);
    job.note(EventKind::Error, reason, now);
    job.restarts += u32::from(job.should_run());
    job.state = State::Restarting;
}

fn not_started(job: &mut Job, instance: &Instance, reason: &str, now: Millis) {
    job.avoided = Some(instance.cluster.clone());
    job.lost_in.insert(instance.cluster.clone());
    fail(job, &format!("{} did not start in {}: {reason}", instance.id, instance.cluster), false, now);
}

fn ended(job: &mut Job, code: Option<i32>, message: Option<&str>, was_sound: bool, now: Millis) {
    let plain = match code {
        Some(0) => "it has read all of its input".into(),
        Some(130 | 143) => "it was stopped from outside the service".into(),
        None | Some(137) => "it was killed".into(),
        Some(code) => format!("it exited with {code}"),
    };
    let message = message.unwrap_or(&plain);
    let (state, kind) = match code {
        Some(0) => (State::Finished, EventKind::Finished),
        Some(2 | 3) => (State::Failed, EventKind::Error),
        _ => return fail(job, message, was_sound, now),
    };
    job.end_instance(message, now);
    job.note(kind, message, now);
    job.state = state;
}

/// The first try after a failure comes at once.
fn fail(job: &mut Job, message: &str, was_sound: bool, now: Millis) {
    job.end_instance(message, now);
    job.failures = if was_sound { 1 } else { job.failures + 1 };
    if job.failures >= MOST_FAILURES {
        job.note(
            EventKind::Error,
            format!("it failed {MOST_FAILURES} times in a row, the last because: {message}"),
            now,
        );
        job.state = State::Failed;
        return;
    }
    job.note(EventKind::Error, message, now);
    let pause = if job.failures == 1 { 0 } else { LONGEST_PAUSE.min(250 << job.failures) };
    (job.state, job.retry_at) = (State::Restarting, now + pause);
    job.restarts += 1;
}
