//! The live page in Chromium: on a daemon that has a bit of everything, and on made-up status for
//! what needs a GPU or Filecoin's keys.

use std::path::Path;

use serde_json::{Value, json};

use crate::browser::Browser;
use crate::grpc::Submit;
use crate::server::{Stall, eventually};
use crate::support::{MINER, Scratch, submission};

const MARKUP: &str = "<img src=x onerror=alert(1)>";
/// The words that are spread over two lines, but for the long ones, such as paths.
const BROKEN_WORDS: &str = r"(() => {
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
    while (texts.nextNode()) {
        for (const word of texts.currentNode.data.matchAll(/(?<!\S)[\w.]{2,16}(?!\S)/g)) {
            const range = new Range();
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            if (new Set([...range.getClientRects()].map(box => box.top)).size > 1) broken.push(word[0]);
        }
    }
    return broken.join(' ');
})()";

/// Leaves a picture at each width in cargo's scratch folder, and the browser as narrow as a phone.
async fn check_layout(browser: &Browser, name: &str) {
    for width in [1100, 625, 390] {
        browser.set_width(width).await;
        let fits =
            "Math.abs(document.querySelector('#plot img')?.naturalWidth - plot.clientWidth) < 2";
        eventually("the plot", async || browser.evaluate(fits).await == true).await;
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{width}.png"));
        browser.photograph(&path).await;
        let overflow = "document.documentElement.scrollWidth > innerWidth";
        assert_eq!(browser.evaluate(overflow).await, false, "at {width} px");
        assert_eq!(browser.evaluate(BROKEN_WORDS).await, "", "at {width} px");
        let is_above_the_fold = "verdict.getBoundingClientRect().bottom < 600";
        assert_eq!(browser.evaluate(is_above_the_fold).await, true, "at {width} px");
    }
}

#[tokio::test]
#[ignore = "needs PoCL, and Debian's chromium-driver"]
async fn the_page_tells_how_the_daemon_is_in_chromium() {
    let scratch = Scratch::with_cards();
    let settings = "gpus.hang_timeout = '15s'\ngpus.vram_limit = '24MiB'\nscheduler.max_jobs = 1";
    let server = scratch.serve_on_cards(settings);
    let grpc = server.connect().await;
    scratch.driver().set("hanging", 0b01);
    for (name, sector) in [("wdpost-1000-0", 1), (MARKUP, 3)] {
        let fields = submission("wpost-2k", sector);
        scratch.check(&fields, &grpc.prove(Submit::new(name, &fields)).await.unwrap());
    }
    let of_sector = |sector_number, job| Submit { miner_id: MINER, sector_number, ..job };
    grpc.prove(of_sector(41, Submit::new("snap-41", &submission("snap-2k", 1)))).await.unwrap();
    let stall = Stall::new(&scratch, "snap-8m");
    grpc.submit(of_sector(42, stall.job("snap-42"))).await.unwrap();
    grpc.ask("CancelProof", "snap-42").await.unwrap();
    grpc.submit(of_sector(43, stall.job("snap-43"))).await.unwrap();
    grpc.submit(of_sector(44, stall.job("snap-44"))).await.unwrap_err();

    // All of that was before the page was opened.
    let browser = Browser::open(&scratch, &format!("http://{}/", server.status_address)).await;
    for (id, shown) in [
        ("state", "Degraded"),
        ("reasons", "is set aside: "),
        ("about", concat!("version ", env!("CARGO_PKG_VERSION"))),
        ("summary", "2 proved, 1 failed, 1 cancelled, 1 refused"),
        ("devices", "Set aside: "),
        ("keys", "Unusable: "),
        ("failures", "f01000, sector 41"),
        ("failures", "no key file"),
        ("jobs", "4 ready"),
        ("jobs", "Cancelled"),
        ("jobs", "Refused"),
        ("jobs", MARKUP),
    ] {
        browser.until_shown(id, shown).await;
    }
    let streamed = "document.querySelector('[data-key=wpost-2k] [data-label=Streamed]').innerText";
    assert!(browser.evaluate(streamed).await.as_str().unwrap().contains("iB"));
    assert_eq!(browser.evaluate("duration(1987654)").await, "23 days 0 h");
    assert!(server.get("/throughput.svg").contains("<text"), "the axes have labels");

    check_layout(&browser, "page").await;

    let select =
        "getSelection().selectAllChildren(document.querySelector('[data-key=snap-43] .id'))";
    browser.evaluate(select).await;
    scratch.proves(&grpc, "wpost-2k").await;
    browser.until_shown("summary", "3 proved").await;
    assert_eq!(browser.evaluate("getSelection().toString()").await, "snap-43");

    server.signal("STOP");
    browser.until_shown("state", "No answer").await;
    server.signal("CONT");
    browser.until_shown("state", "Degraded").await;
}

const GIB: u64 = 1 << 30;

/// A real record with some fields changed. Each must exist, so made-up status keeps the real shape.
fn altered(real: &Value, changes: Value) -> Value {
    let mut record = real.clone();
    for (field, value) in changes.as_object().unwrap() {
        *record.get_mut(field).unwrap_or_else(|| panic!("{real} has no {field}")) = value.clone();
    }
    record
}

/// A sealing host with Filecoin's keys and two cards, of which one has failed. `real` is the
/// status of a daemon that has proved one job and is running another.
fn sealing_host(real: &Value) -> Value {
    let device = |ordinal, set_aside: Option<&str>| {
        let name = "NVIDIA GeForce RTX 4090";
        let card =
            json!({ "backend": "cuda", "ordinal": ordinal, "name": name, "set_aside": set_aside });
        altered(&real["devices"][0], card)
    };
    let worker = json!({
        "backend": "cuda", "state": "proving", "current_job": "porep-1000-77",
        "vram_total_bytes": 24 * GIB, "vram_free_bytes": GIB, "partitions_proved": 41_230,
    });
    let key = json!({
        "circuit_id": "porep-32g", "prepared": true,
        "bytes": 41 * GIB, "streamed_bytes": 29 * GIB, "disk_bytes": 0,
    });
    let circuits = ["porep-32g", "snap-32g", "winning-32g", "wpost-32g"]
        .map(|id| altered(&real["circuits"][0], json!({ "circuit_id": id, "official": true })));
    let reason = "device 1 cuda is set aside: it has not answered for 120 s";
    let health = json!({ "state": "degraded", "reasons": [{ "text": reason }] });
    let counters = json!({ "total_completed": 4123, "total_failed": 7 });
    let changes = json!({
        "uptime_secs": 3 * 86_400,
        "health": altered(&real["health"], health),
        "counters": altered(&real["counters"], counters),
        "devices": [device(0, None), device(1, Some("it has not answered for 120 s"))],
        "gpu_workers": [altered(&real["gpu_workers"][0], worker)],
        "circuits": circuits,
        "unusable_circuits": [],
        "allocations": { "srs": [altered(&real["allocations"]["srs"][0], key)] },
        "pipelines": [running_sector(&real["pipelines"][0])],
        "recent_jobs": [proved_sector(&real["recent_jobs"][0])],
        "recent_failures": Value::from_iter((0..7).map(|index| late_post(&real["recent_jobs"][0], index))),
    });
    altered(real, changes)
}

fn as_sector(real: &Value, number: u64) -> Value {
    let identity = json!({
        "job_id": format!("porep-1000-{number}"), "circuit_id": "porep-32g", "total_partitions": 10,
        "sector": number, "sectors": null, "partition": null, "first_sectors": [],
    });
    altered(real, identity)
}

fn running_sector(real: &Value) -> Value {
    let partition = |index| {
        let state = match index {
            0..4 => "done",
            4 => "gpu",
            5..7 => "synth_done",
            7 => "synthesizing",
            _ => "pending",
        };
        altered(&real["partitions"][0], json!({ "index": index, "state": state }))
    };
    let partitions = Value::from_iter((0..10).map(partition));
    altered(&as_sector(real, 77), json!({ "state": "running", "partitions": partitions }))
}

fn proved_sector(real: &Value) -> Value {
    let times = json!({ "witness": 400, "device_wait": 18_800, "device": 8100, "total": 27_300 });
    altered(&as_sector(real, 76), json!({ "times_ms": altered(&real["times_ms"], times) }))
}

fn late_post(real: &Value, partition: u64) -> Value {
    let failure = json!({
        "job_id": format!("wdpost-1000-{partition}"), "circuit_id": "wpost-32g",
        "state": "failed", "reason": "timed out after 25 min",
        "partition": partition, "sectors": 2349, "first_sectors": [70_470, 70_471, 70_472],
    });
    altered(real, failure)
}

#[tokio::test]
#[ignore = "needs Debian's chromium-driver"]
async fn the_page_shows_a_real_hosts_keys_cards_and_jobs_in_chromium() {
    let scratch = Scratch::with_key();
    let server = scratch.serve("");
    let browser = Browser::open(&scratch, &format!("http://{}/", server.status_address)).await;
    browser.until_shown("state", "OK for tests only").await;
    let warning = "Proves wpost-2k with development keys. The chain rejects those proofs.";
    assert_eq!(browser.text("ability").await, warning);
    check_layout(&browser, "development").await;

    let grpc = server.connect().await;
    scratch.proves(&grpc, "wpost-2k").await;
    browser.until_shown("jobs", "partition 0").await;
    let stall = Stall::new(&scratch, "snap-8m");
    grpc.submit(stall.job("snap")).await.unwrap();
    browser.until_shown("jobs", "snap-8m").await;
    assert!(!browser.text("jobs").await.contains("sector 0"), "the caller named no sector");

    let mut status = sealing_host(&server.status());
    browser.pretend(&status).await;
    for (id, shown) in [
        ("about", "up 3 days 0 h"),
        ("state", "Degraded"),
        ("ability", "Proves porep-32g, snap-32g, winning-32g, wpost-32g with Filecoin's keys."),
        ("devices", "Proving porep-1000-77"),
        ("devices", "1.0 GiB of 24.0 GiB free"),
        ("devices", "Set aside: it has not answered for 120 s"),
        ("keys", "29.0 GiB"),
        ("jobs", "2 waiting, 1 in witness, 2 ready, 1 on a device, 4 done"),
        ("jobs", "witness 400 ms, waiting for a device 18.8 s, device 8.1 s"),
        ("failure-count", "(the last 3 of 7)"),
        ("failures", "f01000, partition 2"),
        ("failures", "sectors 70470, 70471, 70472, and 2,346 more"),
    ] {
        browser.until_shown(id, shown).await;
    }
    assert!(!browser.text("verdict").await.contains("rejects"));
    assert!(!browser.text("failures").await.contains("partition 6"));
    check_layout(&browser, "sealing").await;

    browser.evaluate("document.getElementById('show-older').click()").await;
    browser.until_shown("failures", "partition 6").await;
    browser.until_shown("failure-count", "(7)").await;

    status["health"] = json!({ "state": "ok", "reasons": [] });
    browser.pretend(&status).await;
    eventually("a plain OK", async || browser.text("state").await == "OK").await;
}
