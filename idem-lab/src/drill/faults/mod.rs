//! The list of faults, and the schedule that makes them.

pub mod failover;
mod signals;
mod storage;
mod wire;

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use idem_test_servers::Fault as Loss;

use super::messages::{Backend, Kind, Point, Twist};
use super::stage::Stage;
use super::tally::TALLY;
use failover::Standby;
use signals::Signal;
use wire::Moment;

/// A fault that misses its moment, as one may on a busy machine, is made again and counted once.
const TRIES: u32 = 30;

/// Each of these has a worker and a proxy of its own, so they can overlap.
const WIRE_FAULTS_AT_ONCE: usize = 4;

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
        all.extend(failover::STANDBYS.map(Self::Failover));
        all
    }

    pub fn suits(self, backend: Backend) -> bool {
        match self {
            Self::Signal(..) => true,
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
                Self::Failover(_) => bail!("a failover needs a stage of its own"),
            };
            if made.with_context(|| self.to_string())? {
                TALLY.count_fault(stage.backend, self);
                return Ok(());
            }
        }
        bail!("{self}: it did not have its effect in {TRIES} tries")
    }
}

/// Makes every fault that suits the stage, in a seeded order, and goes on with further rounds until
/// there have been `enough`. Faults on the wire overlap the others.
pub async fn inflict(stage: &Arc<Stage>, enough: &impl Fn() -> bool) -> Result<()> {
    let (wire, others): (Vec<_>, Vec<_>) = Fault::all()
        .into_iter()
        .filter(|fault| fault.suits(stage.backend) && !matches!(fault, Fault::Failover(_)))
        .partition(|fault| matches!(fault, Fault::Wire(..)));
    let mut random = stage.random();
    for round in 0.. {
        let mut lane = |mut faults: Vec<Fault>, at_once| {
            random.shuffle(&mut faults);
            let wanted = faults.into_iter().take_while(move |_| round == 0 || !enough());
            stream::iter(wanted).map(Ok).try_for_each_concurrent(at_once, |fault| fault.make(stage))
        };
        tokio::try_join!(lane(wire.clone(), WIRE_FAULTS_AT_ONCE), lane(others.clone(), 1))?;
        if enough() {
            break;
        }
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
            Self::Restart => f.write_str("immediate restart of PostgreSQL"),
            Self::Failover(standby) => write!(f, "failover, {}", standby.name()),
        }
    }
}
