//! A relay's loop. One exchange with the store serves all its topics, and deliveries go on meanwhile.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, sleep_until};

use super::Relay;
use super::delivery::attempt;
use super::relay::{Deliver, Limits};
use super::topic::{Kind, Topic};
use crate::background::{POLL, caught, logged};
use crate::ledger::relays::News;
use crate::model::Error;
use crate::store::{Exchange, Exchanged, Leased, OutboxStore, Settlement};

/// Each exchange under way takes a connection.
const MOST_EXCHANGES: usize = 3;
/// While one exchange is under way, another starts only if it would move this many follow-ups, or
/// after [`SLOW`]. Otherwise its work waits, to go in one larger exchange.
const LARGE: usize = 100;
/// Once the last exchange has taken this long, the next one starts however small it is.
const SLOW: Duration = Duration::from_millis(500);
/// Stores keep their times to the millisecond.
const TICK: Duration = Duration::from_millis(1);

/// The loop's state, apart from its calls to the store that are under way.
struct Serving<'r> {
    limits: Limits,
    /// Sorted by name.
    topics: Vec<(&'r str, &'r Deliver, Topic)>,
    running: JoinSet<Ended>,
    stopping: bool,
    poll_at: Instant,
    owes_review: bool,
    last_sent: Instant,
}

struct Ended {
    topic: usize,
    kind: Kind,
    settlement: Option<Settlement>,
    took: Duration,
}

impl<S: OutboxStore> Relay<S> {
    pub(super) async fn serve(&self, mut stop: watch::Receiver<bool>) {
        let mut news = self.ledger.signals().follow_ups.subscribe();
        let mut serving = Serving::new(self);
        let (mut exchanges, mut repeats) = (FuturesUnordered::new(), FuturesUnordered::new());
        loop {
            serving.stopping = *stop.borrow_and_update();
            for _ in 0..news.len() {
                serving.hear(news.try_recv().ok());
            }
            serving.catch_up();
            while let Some(exchange) = serving.next_exchange(exchanges.len()) {
                exchanges.push(self.send(exchange));
            }
            let is_idle = serving.running.is_empty() && exchanges.is_empty() && repeats.is_empty();
            if serving.stopping && is_idle {
                return;
            }
            tokio::select! {
                biased;
                Some((mut exchange, sent, result)) = exchanges.next() => {
                    let is_refused = result.as_ref().is_err_and(|error| !error.is_retryable());
                    serving.stopping = *stop.borrow();
                    if let Some(exchanged) = logged("leasing and settling follow-ups", result) {
                        serving.receive(&exchange, exchanged.leased, sent);
                    } else {
                        // The database may be refusing only one topic or settlement, so ask for
                        // each topic by itself.
                        if is_refused && exchange.wanted.len() + exchange.settlements.len() > 1 {
                            exchanges.extend(split_off_topics(&mut exchange).map(|it| self.send(it)));
                        }
                        serving.fail(&exchange);
                        if !exchange.settlements.is_empty() {
                            repeats.push(self.settle_again(exchange.settlements, stop.clone()));
                        }
                    }
                }
                Some(()) = repeats.next() => serving.poll_within(Duration::ZERO),
                Some(Ok(ended)) = serving.running.join_next() => serving.end(ended),
                _ = stop.changed() => {}
                heard = news.recv() => serving.hear(heard.ok()),
                () = sleep_until(next_alarm(&serving.topics, serving.poll_at)) => {}
            }
            // Deliveries that are about to end can then share the next exchange.
            yield_now().await;
        }
    }

    async fn send(&self, mut exchange: Exchange) -> (Exchange, Instant, Result<Exchanged, Error>) {
        let sent = Instant::now();
        let result = self.ledger.exchange(&mut exchange).await;
        (exchange, sent, result)
    }
}

fn split_off_topics(exchange: &mut Exchange) -> impl Iterator<Item = Exchange> {
    let Exchange { lease, review, .. } = *exchange;
    let alone = move |it| Exchange { wanted: vec![it], lease, review, ..Exchange::default() };
    exchange.wanted.drain(..).map(alone)
}

fn next_alarm(topics: &[(&str, &Deliver, Topic)], poll_at: Instant) -> Instant {
    topics.iter().filter_map(|(.., topic)| topic.stale_at()).fold(poll_at, Instant::min)
}

impl<'r> Serving<'r> {
    fn new<S>(Relay { topics, limits, .. }: &'r Relay<S>) -> Self {
        let now = Instant::now();
        let topics = topics.iter().map(|(name, it)| (&**name, it, Topic::new(*limits, now)));
        let mut topics = Vec::from_iter(topics);
        topics.sort_unstable_by_key(|(name, ..)| *name);
        Self {
            limits: *limits,
            topics,
            running: JoinSet::new(),
            stopping: false,
            poll_at: now,
            owes_review: false,
            last_sent: now,
        }
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.topics.binary_search_by_key(&name, |(name, ..)| name).ok()
    }

    /// `None` means that some news was missed, so every topic is polled.
    fn hear(&mut self, news: Option<News>) {
        let Some(News::Topics(names)) = news else { return self.poll_within(Duration::ZERO) };
        for name in names.iter() {
            if let Some(index) = self.find(name) {
                self.topics[index].2.wake();
            }
        }
    }

    fn poll_within(&mut self, pause: Duration) {
        self.poll_at = self.poll_at.min(Instant::now() + pause);
    }

    /// Collects the deliveries that have ended, polls if it is time to, and starts what was leased
    /// ahead in the free places.
    fn catch_up(&mut self) {
        while let Some(Ok(ended)) = self.running.try_join_next() {
            self.end(ended);
        }
        let now = Instant::now();
        if self.poll_at <= now {
            (self.poll_at, self.owes_review) = (now + self.limits.poll.max(TICK), true);
            self.topics.iter_mut().for_each(|(.., topic)| topic.poll());
        }
        for index in 0..self.topics.len() {
            self.topics[index].2.give_back_waiting(self.stopping, now);
            while let Some(leased) = self.topics[index].2.take_waiting() {
                self.start(index, leased);
            }
        }
    }

    fn next_exchange(&mut self, under_way: usize) -> Option<Exchange> {
        if under_way >= MOST_EXCHANGES {
            return None;
        }
        let (now, leasing) = (Instant::now(), !self.stopping);
        let review = self.owes_review && leasing;
        let work = |topic: &Topic| topic.work(leasing, now).or(review.then_some(0));
        let size = self.topics.iter().filter_map(|(.., topic)| work(topic)).reduce(|a, b| a + b)?;
        if under_way > 0 && size < LARGE && now - self.last_sent < SLOW {
            return None;
        }
        let mut exchange = Exchange { lease: self.limits.lease, review, ..Exchange::default() };
        for (name, _, topic) in self.topics.iter_mut().filter(|(.., topic)| work(topic).is_some()) {
            topic.hand_in(&mut exchange);
            exchange.wanted.extend(leasing.then(|| topic.want(name, now)));
        }
        (self.last_sent, self.owes_review) = (now, false);
        Some(exchange)
    }

    fn receive(&mut self, exchange: &Exchange, mut leased: Vec<Leased>, sent: Instant) {
        let now = Instant::now();
        for wanted in &exchange.wanted {
            let Some(index) = self.find(&wanted.topic) else { continue };
            let its = leased.extract_if(.., |it| it.follow_up.topic == wanted.topic).collect();
            self.topics[index].2.give_back_waiting(false, now);
            for leased in self.topics[index].2.receive(wanted, its, sent, now) {
                self.start(index, leased);
            }
        }
        let failed = exchange.settlements.iter().filter(|it| !it.given_back);
        if let Some(pause) = failed.filter_map(|it| it.due_in).min() {
            self.poll_within(pause + TICK);
        }
    }

    fn fail(&mut self, exchange: &Exchange) {
        for wanted in &exchange.wanted {
            if let Some(index) = self.find(&wanted.topic) {
                self.topics[index].2.fail(wanted);
            }
        }
        self.poll_within(POLL);
    }

    fn start(&mut self, index: usize, leased: Leased) {
        let (_, deliver, topic) = &mut self.topics[index];
        if self.stopping {
            return topic.give_back(&leased);
        }
        let kind = Kind::of(&leased);
        topic.start(kind);
        // `attempt` catches the delivery's own panic. But formatting its error runs the
        // application's code too, and may also panic.
        let delivery = caught(attempt(deliver.clone(), leased, self.limits));
        self.running.spawn(async move {
            let (started, settlement) = (Instant::now(), delivery.await);
            Ended { topic: index, kind, settlement, took: started.elapsed() }
        });
    }

    fn end(&mut self, Ended { topic, kind, settlement, took }: Ended) {
        self.topics[topic].2.end(kind, settlement, took, Instant::now());
    }
}
