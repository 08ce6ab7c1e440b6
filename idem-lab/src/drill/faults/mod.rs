//! The list of faults, and the schedule that makes them.

mod clock;
pub mod failover;
mod overload;
pub mod signals;
mod storage;
mod wire;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use idem_test_servers::Fault as Loss;
use tokio::time::sleep;

use super::messages::{Backend, Kind, Point, Twist};
use super::stage::Stage;
use super::tally::{Goal, TALLY};
use failover::Standby;
use signals::Signal;
use wire::Moment;

/// A fault that misses its moment, as one may on a busy machine, is made again and counted once.
const TRIES: u32 = 30;

/// Each of these has a worker and a proxy of its own, so they can overlap.
const WIRE_FAULTS_AT_ONCE: usize = 8;

/// Of three workers, which leaves one to take over.
const SIGNALS_AT_ONCE: usize = 2;

/// Between the faults that take no time, or that would otherwise crowd out the traffic.
const REST: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy)]
pub enum Fault {
    /// At a point in a request of that kind, or with `None` at any instant.
    Signal(Signal, Option<(Point, Kind)>),
    /// In a request that is alone on its connection.
    Wire(Loss, Moment),
    /// In whatever a busy worker is doing, its relay, jobs and sweeps included.
    BusyWire(Loss),
    Full(Twist),
    Restart,
    Clock {
        forward: bool,
    },
    Overload,
    Failover(Standby),
}

impl Fault {
    pub fn all() -> Vec<Self> {
        let mut all = Vec::new();
        for signal in [Signal::Kill, Signal::Stop] {
            all.extend(signals::POINTS.map(|point| Self::Signal(signal, point)));
        }
        for loss in [Loss::CutBefore, Loss::CutAfter, Loss::StallBefore, Loss::StallAfter] {
            all.extend(wire::MOMENTS.map(|moment| Self::Wire(loss, moment)));
            all.push(Self::BusyWire(loss));
        }
        all.extend([Self::Full(Twist::LargeRow), Self::Full(Twist::LargeResult), Self::Restart]);
        all.extend([Self::Clock { forward: true }, Self::Clock { forward: false }, Self::Overload]);
        all.extend(failover::STANDBYS.map(Self::Failover));
        all
    }

    pub fn suits(self, backend: Backend) -> bool {
        match self {
            Self::Signal(..) | Self::Clock { .. } | Self::Overload => true,
            Self::Full(_) => backend == Backend::Sqlite,
            _ => backend != Backend::Sqlite,
        }
    }

    async fn make(self, stage: &Arc<Stage>) -> Result<()> {
        for tries in 0..TRIES {
            let made = match self {
                Self::Signal(signal, point) => signals::strike(stage, signal, point, tries).await,
                Self::Wire(loss, moment) => wire::lose(stage, loss, moment).await,
                Self::BusyWire(loss) => wire::lose_busy(stage, loss).await,
                Self::Full(twist) => storage::fill(stage, twist).await,
                Self::Restart => storage::restart(stage).await,
                Self::Clock { forward } => clock::step(stage, forward).await,
                Self::Overload => overload::flood(stage).await,
                Self::Failover(_) => bail!("a failover needs a stage of its own"),
            };
            if made.with_context(|| self.to_string())? {
                TALLY.count_fault(stage.backend, self.to_string());
                return Ok(());
            }
            if tries >= 2 {
                eprintln!("{:?}: {self} has missed {} times", stage.backend, tries + 1);
            }
            // The stage may be busy for a while with another fault.
            sleep(tries * Duration::from_millis(100)).await;
        }
        bail!("{self}: it did not have its effect in {TRIES} tries")
    }
}

/// Makes every fault that suits the stage, in a seeded order, and goes on with further rounds until
/// the goal is reached. Three lanes overlap, each at its own pace.
pub async fn inflict(stage: &Arc<Stage>, goal: Goal) -> Result<()> {
    let [mut wire, mut ambient, mut workers] = [const { Vec::new() }; 3];
    for fault in Fault::all().into_iter().filter(|fault| fault.suits(stage.backend)) {
        match fault {
            Fault::Wire(..) => wire.push(fault),
            Fault::Signal(..) => workers.push(fault),
            Fault::Failover(_) => {}
            _ => ambient.push(fault),
        }
    }
    let lane = |faults: Vec<Fault>, at_once, [first_rest, later_rest]: [Duration; 2]| {
        let (mut random, first_round) = (stage.random(), faults.len());
        let rounds = (0..).take_while(move |_| first_round > 0).flat_map(move |_| {
            let mut round = faults.clone();
            random.shuffle(&mut round);
            round
        });
        let wanted = rounds
            .enumerate()
            .take_while(move |(made, _)| *made < first_round || !goal.is_reached());
        stream::iter(wanted).map(Ok).try_for_each_concurrent(
            at_once,
            move |(made, fault)| async move {
                sleep(if made < first_round { first_rest } else { later_rest }).await;
                // The wire's lane makes the most, so it is the one that waits for the traffic.
                while made >= first_round
                    && matches!(fault, Fault::Wire(..))
                    && goal.faults_are_ahead()
                {
                    if goal.is_reached() {
                        return Ok(());
                    }
                    sleep(REST / 5).await;
                }
                fault.make(stage).await
            },
        )
    };
    // Most faults in the other two lanes make PostgreSQL start or replan in many sessions, and some stop
    // all writes to SQLite. In a long run, they rest so that the traffic gets its turn.
    let wire = lane(wire, WIRE_FAULTS_AT_ONCE, [Duration::ZERO; 2]);
    let ambient = lane(ambient, 1, [REST, 4 * REST]);
    let workers = lane(workers, SIGNALS_AT_ONCE, [Duration::ZERO, 2 * REST]);
    tokio::try_join!(wire, ambient, workers).map(drop)
}

/// A few faults, for a stage that is soon over.
pub async fn inflict_some(stage: &Arc<Stage>) -> Result<()> {
    let mut faults = vec![Fault::Restart, Fault::BusyWire(Loss::CutAfter)];
    faults.extend([true, false].map(|forward| Fault::Clock { forward }));
    faults.extend(
        [Signal::Kill, Signal::Kill, Signal::Stop].map(|signal| Fault::Signal(signal, None)),
    );
    stage.random().shuffle(&mut faults);
    for fault in faults.into_iter().filter(|fault| fault.suits(stage.backend)) {
        sleep(REST / 3).await;
        fault.make(stage).await?;
    }
    Ok(())
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let loss = |loss| match loss {
            Loss::CutBefore => "cut before",
            Loss::CutAfter => "cut after",
            Loss::StallBefore => "stall before",
            Loss::StallAfter => "stall after",
        };
        match *self {
            Self::Signal(signal, point) => write!(f, "{} {}", signal.name(), signals::name(point)),
            Self::Wire(how, moment) => write!(f, "{} {}", loss(how), moment.name()),
            Self::BusyWire(how) => write!(f, "{} any COMMIT of a busy worker", loss(how)),
            Self::Full(Twist::LargeRow) => f.write_str("full database, in the handler"),
            Self::Full(_) => f.write_str("full database, at the receipt"),
            Self::Restart => f.write_str("immediate restart of a server"),
            Self::Clock { forward: true } => f.write_str("the clock steps forward"),
            Self::Clock { forward: false } => f.write_str("the clock steps back"),
            Self::Overload => f.write_str("overload"),
            Self::Failover(standby) => f.write_str(standby.name()),
        }
    }
}
