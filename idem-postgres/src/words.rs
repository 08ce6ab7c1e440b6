//! Which of the server's words an error may repeat.
//!
//! A trigger can raise any text under any SQLSTATE, and some built-in messages quote their input.
//! So a message passes only if all of it is known, and it is described otherwise.

/// Messages that quote only names. `*` stands for one word, and `..` for several.
const KNOWN: &[(&str, &str)] = &[
    ("08003", "no standby is connected"),
    ("08003", "the server has restarted or been replaced"),
    ("08P01", "query_wait_timeout"),
    ("08P01", "server conn crashed?"),
    ("23502", "null value in column * of relation * violates not-null constraint"),
    ("23503", "insert or update on table * violates foreign key constraint *"),
    ("23503", "update or delete on table * violates foreign key constraint * on table *"),
    ("23505", "duplicate key value violates unique constraint *"),
    ("23514", "new row for relation * violates check constraint *"),
    ("23P01", "conflicting key value violates exclusion constraint *"),
    ("25006", "cannot execute .. in a read-only transaction"),
    ("26000", "prepared statement * does not exist"),
    ("28P01", "password authentication failed for user *"),
    ("3D000", "database * does not exist"),
    ("42501", "permission denied for function *"),
    ("42501", "permission denied for schema *"),
    ("42501", "permission denied for sequence *"),
    ("42501", "permission denied for table *"),
    ("42501", "permission denied for view *"),
    ("42501", "new row violates row-level security policy for table *"),
    ("42501", "query would be affected by row-level security policy for table *"),
    ("42702", "column reference * is ambiguous"),
    ("42703", "column * does not exist"),
    ("42703", "column * of relation * does not exist"),
    ("42804", "column * is of type .. but expression is of type .."),
    ("42883", "function .. does not exist"),
    ("42883", "operator does not exist: .."),
    ("42P01", "relation * does not exist"),
    ("42P05", "prepared statement * already exists"),
    ("57014", "canceling statement due to * *"),
];

/// By the SQLSTATE, or else by its class.
const DESCRIPTIONS: &[(&str, &str)] = &[
    ("08", "the connection failed"),
    ("0A", "the server does not support this"),
    ("22P05", "the database's encoding lacks a character of the text"),
    ("22", "a value was not acceptable"),
    ("23", "a constraint was violated"),
    ("25P02", "an earlier statement of the transaction failed"),
    ("25P03", "the transaction was idle for too long"),
    ("25P04", "the transaction took too long"),
    ("25", "the transaction's state does not allow this"),
    ("28", "the login was refused"),
    ("40P01", "there was a deadlock"),
    ("40", "the transaction conflicted with another"),
    ("42501", "permission was denied"),
    ("42601", "a statement or a text-search query has a syntax error"),
    ("42", "a statement does not fit the schema"),
    ("53", "the server is short of disk, memory or connections"),
    ("54", "a limit of the server was passed"),
    ("55P03", "a lock was not available in time"),
    ("57", "the server cancelled the statement, ended the session or is not ready"),
    ("P0", "a trigger or function raised an exception"),
];

/// What to say in place of the server's message, unless that is known to quote no value.
pub(crate) fn replacement(code: &str, message: &str, constraint: Option<&str>) -> Option<String> {
    let is_known = |(known, template): &(&str, &str)| {
        *known == code && fits(&words(template), &words(message))
    };
    // The ledger's own functions raise these.
    if code.starts_with("ID00") || KNOWN.iter().any(is_known) {
        return None;
    }
    let described = DESCRIPTIONS.iter().find(|(start, _)| code.starts_with(start));
    let description = described.map_or("the statement failed", |(_, description)| description);
    let constraint = constraint.map(|name| format!(" (constraint {name:?})")).unwrap_or_default();
    Some(format!("{description}{constraint}; the server's log has its own words"))
}

fn words(text: &str) -> Vec<&str> {
    text.split(' ').collect()
}

fn fits(template: &[&str], words: &[&str]) -> bool {
    match (template, words) {
        (["..", rest @ ..], _) => (1..=words.len()).any(|taken| fits(rest, &words[taken..])),
        ([expected, rest @ ..], [word, later @ ..]) => {
            (*expected == "*" || expected == word) && fits(rest, later)
        }
        _ => template.is_empty() && words.is_empty(),
    }
}
