//! Two attempts are one request only if all four parts of the id are equal, byte for byte.

use super::prelude::*;

cases!(required identity for Fixture {
    other_accounts_have_their_own_keys,
    other_users_have_their_own_keys,
    other_operations_have_their_own_keys,
    case_and_spaces_count,
    the_boundaries_between_parts_count,
    no_run_of_one_character_separates_parts,
    no_mix_of_characters_separates_parts,
    text_that_looks_like_sql_or_numbers_stays_text,
    non_ascii_names_are_not_normalised,
    the_last_of_255_bytes_counts,
});

const BASE: [&str; 4] = ["A7", "u1", "create_order", "K1"];
const EVERY_PART: &[usize] = &[0, 1, 2, 3];

#[track_caller]
fn assert_unused(shop: &Shop<impl Fixture>, parts: [&str; 4]) -> impl Future<Output = ()> {
    step(async move {
        assert!(shop.read(&id(parts)).await.record.is_none(), "{parts:?} has another id's record");
    })
}

/// Asserts that each id makes an order of its own, and replays that one.
#[track_caller]
fn assert_distinct(shop: Shop<impl Fixture>, ids: &[[&str; 4]]) -> impl Future<Output = ()> {
    step(async move {
        let mut numbers = Vec::new();
        for &parts in ids {
            assert_unused(&shop, parts).await;
            numbers.push(shop.order(&id(parts)).await.first());
        }
        let shop = shop.reopen().await;
        for (&parts, &number) in ids.iter().zip(&numbers) {
            assert_eq!(shop.order(&id(parts)).await.replay(), number, "{parts:?}");
        }
        shop.rows().await.are(&numbers, ids.len());
    })
}

/// `base` with each of `texts` in each of `parts`.
fn varied<'a>(base: [&'a str; 4], parts: &[usize], texts: &[&'a str]) -> Vec<[&'a str; 4]> {
    let vary = |part: usize, text| std::array::from_fn(|i| if i == part { text } else { base[i] });
    parts.iter().flat_map(|&part| texts.iter().map(move |&text| vary(part, text))).collect()
}

async fn other_accounts_have_their_own_keys(shop: Shop<impl Fixture>) {
    assert_distinct(shop, &varied(BASE, &[0], &["A7", "A8"])).await;
}

async fn other_users_have_their_own_keys(shop: Shop<impl Fixture>) {
    assert_distinct(shop, &varied(BASE, &[1], &["u1", "", "u2"])).await;
}

async fn other_operations_have_their_own_keys(shop: Shop<impl Fixture>) {
    assert_distinct(shop, &varied(BASE, &[2], &["create_order", "cancel_order"])).await;
}

async fn case_and_spaces_count(shop: Shop<impl Fixture>) {
    assert_distinct(shop, &varied(BASE, EVERY_PART, &["ab", "AB", "ab ", " ab", " "])).await;
}

async fn the_boundaries_between_parts_count(shop: Shop<impl Fixture>) {
    let joined =
        ["", ":", "/", "|", ",", " ", "-", "_", ".", "#", "::"].map(|glue| format!("x{glue}x"));
    let mut ids = vec![["x", "", "x", "x"], ["x", "x", "x", "x"]];
    for pair in &joined {
        ids.extend(varied(["x"; 4], EVERY_PART, &[pair]));
        ids.push([pair, "", "x", "x"]);
    }
    assert_distinct(shop, &ids).await;
}

/// Take four parts of one character, and double any one. Joined by a run of that character, in any
/// order, they give the same text whichever was doubled.
async fn no_run_of_one_character_separates_parts(shop: Shop<impl Fixture>) {
    let mut numbers = Vec::new();
    let symbols = "¦§¬¶·•‖→∕␀␞␟│\u{200b}\u{2063}\u{fffd}\u{ffff}\u{10ffff}";
    for character in (' '..='~').chain(symbols.chars()) {
        let [one, two] = [1, 2].map(|times| character.to_string().repeat(times));
        // A key is ASCII.
        let (key, parts) = if character.is_ascii() { (&*one, 4) } else { ("K1", 3) };
        let ids = varied([&one, &one, &one, key], &[0, 2, 1, 3][..parts], &[&two]);
        for (position, parts) in ids.into_iter().enumerate() {
            assert_unused(&shop, parts).await;
            if position < 2 {
                numbers.push(shop.order(&id(parts)).await.first());
            }
        }
    }
    shop.rows().await.are(&numbers, numbers.len());
}

/// One key has many separators. For each, the id that moves the key's start into the operation
/// would be joined into the same text.
async fn no_mix_of_characters_separates_parts(shop: Shop<impl Fixture>) {
    let marks = || (' '..='~').filter(|mark| !mark.is_ascii_alphanumeric());
    let pairs = marks().flat_map(|a| marks().filter(move |&b| a != b).map(move |b| (a, b)));
    let mixes = pairs.flat_map(|(a, b)| [format!("{a}{b}"), format!("{a}{b}{a}")]);
    let words = ["<|>", "<->", " -> ", "%00", "%1F", "\\0", "<sep>", "<SEP>", "[SEP]", "__SEP__"];
    let separators = Vec::from_iter(mixes.chain(words.map(String::from)));

    let mut numbers = Vec::new();
    for separators in separators.chunks(50) {
        let key = format!("x{}x", separators.join("x"));
        numbers.push(shop.order(&id(["x", "x", "x", &key])).await.first());
        for separator in separators {
            let (start, end) = key.split_once(separator).expect("it was put there");
            assert_unused(&shop, ["x", "x", &format!("x{separator}{start}"), end]).await;
        }
    }
    shop.rows().await.are(&numbers, numbers.len());
}

async fn text_that_looks_like_sql_or_numbers_stays_text(shop: Shop<impl Fixture>) {
    let sql = ["' OR ''='", "'", "''", "\"", "\\", "\\x41", "%", "_", "$1", "?", "NULL", "--"];
    let texts = [&["A", "1", "01", "1.0"][..], &sql].concat();
    assert_distinct(shop, &varied(BASE, EVERY_PART, &texts)).await;
}

async fn non_ascii_names_are_not_normalised(shop: Shop<impl Fixture>) {
    let texts = ["e", "é", "e\u{301}", "É", "e\u{200b}", "ß", "ss", "🦀", "🦞", "注文"];
    assert_distinct(shop, &varied(BASE, &[0, 1, 2], &texts)).await;
}

async fn the_last_of_255_bytes_counts(shop: Shop<impl Fixture>) {
    let [a, b] = ['a', 'b'].map(|last| format!("{}{last}", "k".repeat(254)));
    let mut ids = varied([&a; 4], EVERY_PART, &[&b]);
    ids.push([&a; 4]);
    assert_distinct(shop, &ids).await;
}
