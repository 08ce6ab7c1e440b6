//! A table of journals and stops, with what each leads to.

use super::*;
use crate::model::journal::CANCEL;

const NOW: Duration = Duration::ZERO;
const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(60 * 60);

fn unsent() -> Step {
    Step { name: "send".into(), key: Some("K".into()), ..Step::default() }
}

fn doubted() -> Step {
    Step { doubt: Some(Doubt { attempts: 1, ..Doubt::default() }), ..unsent() }
}

fn finished() -> Step {
    Step { result: Some("1".into()), ..unsent() }
}

/// A job that may use five attempts. It had used three, and this run is the fourth.
struct Case {
    earlier: Earlier,
    progress: Progress,
    journal: Journal,
}

fn job() -> Case {
    let mut journal = Journal::default();
    (journal.owner, journal.attempts) = (Some("here".into()), 4);
    let earlier = Earlier { attempts: 3, ..Earlier::default() };
    Case { earlier, progress: Progress::default(), journal }
}

impl Case {
    /// An earlier run began this step, and this run stopped before it.
    fn before(mut self, step: Step) -> Self {
        self.earlier.steps.push(step.clone());
        self.journal.steps.push(Step { resolved: false, ..step });
        self
    }

    /// An earlier run began this step, and this run stopped in it.
    fn at(self, step: Step) -> Self {
        self.before(step).with(|case| case.progress.position = 1)
    }

    fn cancelled(self) -> Self {
        self.with(|case| case.journal.decide(CANCEL, "on call", "wrong payee", 0))
    }

    fn late(self) -> Self {
        self.with(|case| case.progress.age_given = Some(1))
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn end(self, returned: Stop) -> (Next<'static>, Journal) {
        let Self { earlier, progress, mut journal } = self;
        let stop = Box::leak(Box::new(earlier.judge(&progress, returned)));
        let ending = Ending {
            earlier: &earlier,
            progress,
            lasted: SECOND,
            attempts: 5,
            backoff: (SECOND, 1.0),
        };
        (ending.conclude(&mut journal, stop, milliseconds(HOUR)), journal)
    }
}

fn stopped(kind: Kind) -> Stop {
    Err(JobError::new(kind, "why"))
}

#[test]
fn each_journal_and_stop_lead_to_one_state() {
    use Kind::*;
    use Next::*;
    let (done, completed) = (|| Ok(b"1".to_vec()), Completed(b"1"));
    let not_yet = |pause| Err(JobError::not_yet(pause));
    let last_attempt = || job().with(|case| case.journal.attempts = 5);
    let woken = || job().with(|case| case.journal.woken = true);
    let outdated = |since| job().before(finished()).with(|it| it.earlier.outdated_since = since);
    let failed_step = |step| job().at(step).with(|it| it.progress.step_error = Some("lost".into()));

    // The job, what its code returned, what the job is to be, and the attempts that it has used.
    #[rustfmt::skip]
    let table = [
        (job(),                           done(),            completed,                     4),
        (job(),                           stopped(Fail),     Failed,                        4),
        (job(),                           stopped(Hold),     Held,                          4),
        (job(),                           stopped(Retry),    Running(SECOND * 8),           4),
        (job(),                           stopped(NotSent),  Running(SECOND * 8),           4),
        (job(),                           stopped(Yield),    Running(NOW),                  3),
        (job(),                           not_yet(HOUR),     Running(HOUR),                 0),
        (job(),                           not_yet(NOW),      Running(SHORTEST_PAUSE),       0),
        (last_attempt(),                  stopped(Retry),    Held,                          5),
        (last_attempt(),                  not_yet(HOUR),     Running(HOUR),                 0),
        (woken(),                         not_yet(HOUR),     Running(NOW),                  0),
        (woken(),                         stopped(Retry),    Running(SECOND * 8),           4),
        (woken(),                         stopped(Hold),     Held,                          4),
        (job().at(doubted()),             stopped(Wait),     Running(NOW),                  1),
        (job().before(unsent()),          stopped(Fail),     Failed,                        4),
        (job().before(doubted()),         stopped(Fail),     Held,                          4),
        (job().before(finished()),        stopped(Fail),     Held,                          4),
        (job().before(finished()),        stopped(Retry),    Running(SECOND * 8),           4),
        (job().before(unsent()),          done(),            Running(OUTDATED_PAUSE),       3),
        (job().before(unsent()).late(),   done(),            completed,                     4),
        (job().before(doubted()).late(),  done(),            Held,                          4),
        (outdated(Some(1)),               done(),            Running(OUTDATED_PAUSE),       3),
        (outdated(Some(0)),               done(),            Held,                          3),
        (failed_step(unsent()),           done(),            Running(SECOND * 8),           4),
        (failed_step(unsent()).cancelled(),   done(),        Failed,                        4),
        (failed_step(finished()).cancelled(), done(),        Running(NOW),                  4),
        (job().cancelled(),               done(),            completed,                     4),
        (job().cancelled(),               not_yet(HOUR),     Failed,                        4),
        (job().cancelled(),               stopped(Hold),     Failed,                        4),
    ];
    for (row, (case, returned, next, attempts)) in table.into_iter().enumerate() {
        let (got, journal) = case.end(returned);
        assert_eq!((got, journal.attempts, &journal.owner), (next, attempts, &None), "row {row}");
        assert_eq!(journal.out_of_attempts, attempts == 5, "row {row}");
    }
}

#[test]
fn each_phase_leaves_its_mark_on_the_step() {
    let resolved = || Step { resolved: true, ..finished() };
    // The step, the phase, and then: it has a result, its caller has stopped, it may be corrected.
    for (row, (step, phase, expected)) in [
        (doubted(), Phase::Working, (false, false, false)),
        (doubted(), Phase::Calling { repeat: false }, (false, true, false)),
        (doubted(), Phase::Calling { repeat: true }, (false, false, false)),
        (doubted(), Phase::Answered(0, finished()), (true, false, false)),
        (resolved(), Phase::Working, (true, false, false)),
        (resolved(), Phase::Misresolved, (true, false, true)),
    ]
    .into_iter()
    .enumerate()
    {
        let case = job().at(step).with(|case| case.progress.phase = phase);
        let step = case.end(stopped(Kind::Retry)).1.steps.remove(0);
        let has_stopped = step.doubt.is_some_and(|doubt| doubt.stopped);
        assert_eq!((step.result.is_some(), has_stopped, step.resolved), expected, "row {row}");
    }
    assert!(job().before(resolved()).end(stopped(Kind::Fail)).1.steps[0].resolved);
    assert!(job().before(unsent()).end(stopped(Kind::Fail)).1.steps.is_empty());
    assert_eq!(job().at(doubted()).end(stopped(Kind::Wait)).1.doubt().unwrap().waited, 1000);
}
