//! `idem outage`.

use serde_json::{Value, json};

use crate::support::*;

fn provider_keys(desk: &Desk, orders: &[&str]) -> Vec<String> {
    let provider_key = |key: String| {
        desk.json(&["show", &key])["record"]["provider_key"].as_str().unwrap().to_owned()
    };
    orders.iter().map(|order| provider_key(lose_refund(&desk.ledger, order))).collect()
}

fn plan(desk: &Desk, export: &[u8], options: &[&str]) -> Ran {
    std::fs::write(desk.path("export.csv"), export).unwrap();
    let _ = std::fs::remove_file(desk.path("plan"));
    desk.idem(&[&["outage", "plan", "plan", "--export", "export.csv", "--json"], options].concat())
}

#[test]
fn a_plan_resolves_only_what_it_lists_and_is_still_as_it_was() {
    let desk = Desk::new();
    desk.ago(DAY, || lose_refund(&desk.ledger, "before the outage"));
    let keys = ["stays", "settles", "struck out"].map(|order| lose_refund(&desk.ledger, order));
    let planning = ["outage", "plan", "plan", "--since", "1h", "--as", "not-applied"];
    desk.idem(&planning[..5]).exits(2).remarks("--as ENDING");
    desk.idem(&planning)
        .exits(0)
        .prints("3 records, to be resolved as not_applied")
        .prints("may still take effect");
    desk.idem(&planning).exits(2).remarks("name a new file");
    assert_eq!(desk.listed(&["--state", "unknown"]).len(), 4);

    lose_refund(&desk.ledger, "after the plan");
    desk.idem(&["resolve", &keys[1], "--done", "--reason", "its webhook"]).exits(0);
    let written = std::fs::read_to_string(desk.path("plan")).unwrap();
    let edited =
        Vec::from_iter(written.lines().filter(|line| !line.contains(&keys[2]))).join(" \r\n");
    let apply = ["outage", "apply", "plan", "--reason", "the gateway was down"];
    std::fs::write(desk.path("plan"), format!("{edited}\ndone what")).unwrap();
    desk.idem(&apply).exits(2).remarks("nothing was changed: line");
    std::fs::write(desk.path("plan"), format!("\u{feff}{edited}")).unwrap();
    for _again in 0..2 {
        desk.idem(&apply).exits(4).prints("Resolved 1 record,").remarks(&keys[1][..12]);
    }
    assert_eq!(desk.listed(&["--state", "not_applied,done"]), ["settles", "stays"]);
    assert_eq!(desk.listed(&["--state", "not_applied"]), ["stays"]);
    desk.idem(&["show", &keys[0]]).prints("the gateway was down");
}

#[test]
fn an_export_reads_the_same_however_a_spreadsheet_saved_it() {
    let desk = Desk::new();
    let keys = provider_keys(&desk, &["paid", "declined"]);
    let [paid, declined] = [&keys[0], &keys[1]];
    let clean = format!(
        "id,key,memo,Status\nch_1,{paid},Café,succeeded\nch_2,{declined},\"a, b;\nc\",failed\n"
    );
    let utf16 = |text: String| {
        [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
    };
    let exports: [Vec<u8>; _] = [
        clean.clone().into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        clean.replace('\n', "\r").into(),
        format!("sep=;\n{}", clean.replace(',', ";")).into(),
        utf16(clean.replace(',', "\t")),
        clean.chars().map(|latin_1| latin_1 as u8).collect(),
        format!("Payments,,,\n,,,\n{clean}\n\nTotal,,,2\n").into(),
        clean
            .replace(paid, &format!(" {} ", paid.to_uppercase()))
            .replace("succeeded", " Succeeded")
            .into(),
        clean
            .replace(paid, &format!("\"=\"\"{paid}\"\"\""))
            .replace(declined, &format!("'{declined}"))
            .into(),
        clean.replace("Status\n", "Payment status\nch_0,,made by hand,succeeded\n").into(),
    ];
    let options = ["--as", "succeeded=done", "--as", "Failed=rejected", "--result-column", "ID"];
    let planned = |export: &Vec<u8>| {
        plan(&desk, export, &options).exits(0);
        let written = std::fs::read_to_string(desk.path("plan")).unwrap();
        Vec::from_iter(written.lines().filter(|line| !line.starts_with('#')).map(str::to_owned))
    };
    let first = planned(&exports[0]);
    exports.iter().for_each(|export| {
        assert_eq!(planned(export), first, "{}", String::from_utf8_lossy(export))
    });

    desk.idem(&["outage", "apply", "plan", "--reason", "the export"])
        .exits(0)
        .prints("Resolved 2 records");
    assert_eq!(desk.listed(&["--state", "rejected"]), ["declined"]);
    assert_eq!(desk.json(&["list", "--state", "done"])["records"][0]["result"], "ch_1");
}

#[test]
fn an_export_that_could_mean_two_things_settles_nothing() {
    let desk = Desk::new();
    let old = provider_keys(&desk, &["ran again"]).remove(0);
    desk.idem(&["resolve", &old, "--not-applied", "--reason", "not yet there"]).exits(0);
    let keys = provider_keys(&desk, &["ran again", "other"]);
    let refusal = |export: String, advice| {
        plan(&desk, export.as_bytes(), &["--as", "done"]).exits(2).remarks(advice)
    };
    refusal(format!("key,status\n{},failed", keys[1]), "--as 'failed=ENDING'");
    refusal(format!("key,original\n{},{}", keys[1], keys[0]), "name the key column");
    refusal(format!("key,State,Outcome\n{},NY,failed", keys[1]), "name the status column");
    refusal("PK\u{3}\u{4}a workbook".to_owned(), "Save the export as CSV");
    refusal("3f2b8c1e-0000-4000-8000-000000000000".to_owned(), "No row of the export");

    let planned: Value =
        plan(&desk, format!("{old}\n{}", keys[1]).as_bytes(), &["--as", "done"]).exits(0).json();
    assert_eq!(column(&planned["records"], "ending"), ["done"]);
    assert_eq!(
        planned["unclear"][0]["why"],
        json!(format!("its row has {old}, which is not the key of its latest run"))
    );
}

#[test]
fn a_row_that_a_stray_quote_or_separator_has_shifted_settles_nothing() {
    let desk = Desk::new();
    let [first, second] = &provider_keys(&desk, &["first", "second"])[..] else { unreachable!() };
    for rows in [
        format!("{first},\"big tv,paid\n{second},tv 32\",declined"),
        format!("{first},tv,declined,paid"),
    ] {
        let export = format!("key,memo,status\n{rows}");
        let planned: Value =
            plan(&desk, export.as_bytes(), &["--as", "declined=rejected"]).exits(0).json();
        assert_eq!(planned["records"], json!([]));
        assert!(column(&planned["unclear"], "why")[0].contains("stray quote"));
    }
}

#[test]
fn a_plan_that_is_applied_again_does_not_pass_a_new_doubt_off_as_resolved() {
    let desk = Desk::new();
    let apply = ["outage", "apply", "plan", "--reason", "the gateway was down"];
    lose_refund(&desk.ledger, "O7");
    desk.idem(&["outage", "plan", "plan", "--as", "not-applied"]).exits(0);
    desk.idem(&apply).exits(0);
    lose_refund(&desk.ledger, "O7");
    desk.idem(&apply).exits(4).prints("Resolved 0 records").remarks("into doubt again");
    desk.idem(&["outage", "plan", "other", "--as", "rejected"])
        .exits(0)
        .prints("1 was sent more than once");
}

#[test]
fn an_export_that_may_predate_a_resend_does_not_let_the_call_run_again() {
    let desk = Desk::new();
    let keys = provider_keys(&desk, &["sent once", "sent twice"]);
    let export = format!("key,status\n{},error\n{},error", keys[0], keys[1]);
    let resend = desk.ledger.call(refund_key("sent twice")).safe_to_repeat();
    assert_eq!(resend.run_blocking(time_out).unwrap_err(), "timed out");

    for (rule, endings) in [
        ("error=done", json!(["done", "done"])),
        ("error=rejected", json!(["rejected", null])),
        ("error=not-applied", json!(["not_applied", null])),
    ] {
        let planned = plan(&desk, export.as_bytes(), &["--as", rule]).exits(0).json();
        assert_eq!(json!([0, 1].map(|at| &planned["records"][at]["ending"])), endings);
    }
    desk.idem(&["outage", "apply", "plan", "--reason", "the export"]).exits(0);
    assert_eq!(desk.listed(&["--state", "unknown"]), ["sent twice"]);
}
