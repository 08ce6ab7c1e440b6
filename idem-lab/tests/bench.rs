//! The benchmark, at its smallest. Nothing here depends on how fast anything is.

use std::process::{Command, Output};

use serde_json::Value;

fn bench(arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_idem-lab"));
    command.args(["bench", "--rounds=1", "--milliseconds=50", "--rows=1000"]);
    command.args(arguments).output().unwrap()
}

fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs installed PostgreSQL programs; .ci/run runs it"]
fn the_benchmark_reports_every_case_and_draws_six() {
    let folder = tempfile::tempdir().unwrap();
    let chart = folder.path().join("chart.svg");

    let json = printed(bench(&["--json", "--chart", chart.to_str().unwrap()]));

    let rows: Vec<Value> = serde_json::from_str(&json).unwrap();
    let chart = std::fs::read_to_string(chart).unwrap();
    assert_eq!(rows.len(), 38);
    for (place, row) in rows.iter().enumerate() {
        let case = row["case"].as_str().unwrap();
        let has = |way| row.get(way).unwrap().is_number();
        let three_ways =
            ["first", "contended", "joined", "usual", "result", "random", "shop", "job"]
                .iter()
                .any(|part| case.contains(part));
        let two_ways = ["replay", "fingerprint", "batch"].iter().any(|part| case.contains(part));
        assert!(has("idem"), "{row}");
        assert_eq!(has("hand_written"), three_ways || two_ways, "{row}");
        assert_eq!(has("unprotected"), three_ways, "{row}");
        if case.ends_with("upkeep") {
            let findings = row["findings"].as_array().unwrap();
            assert_eq!(findings.len(), 19, "{row}");
            assert!(findings.iter().all(|it| it["value"].as_f64().unwrap() > 0.0), "{row}");
        }
        assert_eq!(chart.contains(case), place < 6, "{case}");
    }
}

#[test]
fn a_chart_that_cannot_be_written_loses_no_figures() {
    let folder = tempfile::tempdir().unwrap();
    let chart = folder.path().join("missing/chart.svg");

    let output = bench(&["sqlite-first", "--chart", chart.to_str().unwrap()]);

    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write the chart"));
    let tables = String::from_utf8(output.stdout).unwrap();
    assert!(tables.contains("| `sqlite-first` | idem / hand-written | "), "{tables}");
}
