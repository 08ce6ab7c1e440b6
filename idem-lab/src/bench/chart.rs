//! A bar for each way, in a panel for each case.

use svg::Document;
use svg::node::element::{Line, Rectangle, Text};

use super::report::{Rate, Row, number};
use super::rounds::Effort;

const PANEL: (usize, usize) = (420, 112);
const HEADING: usize = 68;
const LONGEST_BAR: f64 = 220.0;
const COLOURS: [&str; 3] = ["#2f6fb7", "#e0a030", "#b8bec6"];
const INK: &str = "#1f2328";

/// The panels fill two columns, downwards.
pub fn draw<'a>(rows: impl Iterator<Item = &'a Row>, effort: Effort) -> Document {
    let rows = Vec::from_iter(rows);
    let down = rows.len().div_ceil(2);
    let (width, height) = (2 * PANEL.0, HEADING + down * PANEL.1);
    let key = format!("Bars are medians, lines the spread. Each case has its own scale. {effort}");
    let mut chart = Document::new()
        .set("viewBox", (0, 0, width, height))
        .set("width", width)
        .set("font-family", "sans-serif")
        .set("font-size", 13)
        .set("fill", INK)
        // Its own background keeps it readable on a dark page.
        .add(Rectangle::new().set("width", width).set("height", height).set("fill", "white"))
        .add(text("Requests a second", 16.0, 26).set("font-size", 17).set("font-weight", "bold"))
        .add(text(&key, 16.0, 46).set("font-size", 12));
    for (place, Row { case, measured }) in rows.into_iter().enumerate() {
        let (left, top) = ((place / down * PANEL.0 + 16) as f64, HEADING + place % down * PANEL.1);
        let most = measured.rates.iter().map(|rate| rate.figures.fastest).fold(1.0, f64::max);
        let length = |rate: f64| (rate / most * LONGEST_BAR).round();
        chart = chart.add(text(case, left, top + 14).set("font-weight", "bold"));
        for (line, (Rate { way, figures }, colour)) in
            measured.rates.iter().zip(COLOURS).enumerate()
        {
            let (x, y) = (left + 96.0, top + 24 + 24 * line);
            let bar = Rectangle::new().set("x", x).set("y", y).set("fill", colour);
            let (from, to) = (x + length(figures.slowest), x + length(figures.fastest));
            let spread = Line::new().set("x1", from).set("x2", to).set("stroke", INK);
            chart = chart
                .add(text(way, left, y + 14))
                .add(bar.set("width", length(figures.median).max(1.0)).set("height", 18))
                .add(spread.set("y1", y + 9).set("y2", y + 9))
                .add(text(&number(figures.median), to + 8.0, y + 14));
        }
    }
    chart
}

fn text(text: &str, x: f64, y: usize) -> Text {
    Text::new(text).set("x", x).set("y", y)
}
