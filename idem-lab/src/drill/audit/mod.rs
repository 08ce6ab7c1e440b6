//! The auditor. It uses nothing of idem: it compares what clients were told, and what the provider
//! and the warehouse saw, with the rows in the database.

mod bulk;
mod findings;
mod follow_ups;
mod jobs;
mod losses;
mod operators;
mod requests;

use std::collections::BTreeMap;

use super::books::Books;
use super::evidence::Evidence;
use findings::Audit;
pub use findings::{Rule, Violation};
pub use losses::excuse_losses;

/// Checks the rules that apply at every moment, such as just after a crash.
pub fn at_any_time(evidence: &Evidence, books: &Books) -> Vec<Violation> {
    so_far(evidence, books).found
}

/// Checks those, and the rules that apply once the workers have had time to finish everything.
pub fn at_the_end(evidence: &Evidence, books: &Books) -> Vec<Violation> {
    let mut audit = so_far(evidence, books);
    audit.arrivals(evidence);
    audit.charges_are_confirmed(evidence);
    audit.wakes(&evidence.told);
    audit.failures_are_announced(&evidence.notices);
    audit.bulk_actions(&evidence.told);
    audit.bystander(&evidence.told);
    audit.require(Rule::NothingStuck, books.unfinished == 0, || {
        format!("{} follow-ups, jobs or sweeps never finished", books.unfinished)
    });
    audit.found
}

fn so_far<'a>(evidence: &Evidence, books: &'a Books) -> Audit<'a> {
    let mut audit = Audit::new(books);
    audit.effects(&evidence.told);
    audit.sets();
    audit.replies(&evidence.told);
    audit.answers(&evidence.told);
    audit.deliveries(&evidence.deliveries);
    audit.tries(&evidence.tries);
    audit.lines(evidence);
    audit.delays(evidence);
    audit.charges(&evidence.charges);
    audit.starts(&evidence.told);
    audit.notices(evidence);
    audit.operators(evidence);
    audit
}

/// Compares the tables' checksums on a publisher and its subscriber.
pub fn of_subscriber(
    published: &BTreeMap<String, [String; 2]>,
    copied: &BTreeMap<String, [String; 2]>,
) -> Vec<Violation> {
    let differing = published.iter().filter(|(table, sum)| copied.get(*table) != Some(sum));
    let violation = |(table, sum)| {
        let detail = format!("{table} has {sum:?}, and its copy {:?}", copied.get(table));
        Violation { rule: Rule::SubscriberAgrees, detail }
    };
    differing.map(violation).collect()
}
