//! The live page, in Chromium, on a daemon that has a bit of everything.

use std::path::Path;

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

    for width in [1100, 390] {
        browser.set_width(width).await;
        let fits =
            "Math.abs(document.querySelector('#plot img')?.naturalWidth - plot.clientWidth) < 2";
        eventually("the plot", async || browser.evaluate(fits).await == true).await;
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("page-{width}.png"));
        browser.photograph(&path).await;
        let overflow = "document.documentElement.scrollWidth > innerWidth";
        assert_eq!(browser.evaluate(overflow).await, false, "at {width} px");
        assert_eq!(browser.evaluate(BROKEN_WORDS).await, "", "at {width} px");
    }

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
