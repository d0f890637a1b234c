//! Against a gateway on loopback that misbehaves.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Barrier, LazyLock, Mutex};

use tempfile::TempDir;

use super::*;

static BODY: LazyLock<Vec<u8>> = LazyLock::new(|| (0..50_000).flat_map(u32::to_le_bytes).collect());
static DATA: LazyLock<ParameterData> = LazyLock::new(|| ParameterData {
    cid: "QmKey".to_owned(),
    digest: blake2b_simd::blake2b(&BODY).to_hex()[..32].to_owned(),
    sector_size: 0,
});

/// The status, further headers, the body's stated length, and as much of it as is sent.
fn reply(status: &str, headers: &str, length: usize, sent: &[u8]) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 {status}\r\nConnection: close\r\n{headers}Content-Length: {length}\r\n\r\n"
    );
    [head.as_bytes(), sent].concat()
}

/// Honours the range's start, and hangs up after `most` bytes.
fn part(start: usize, most: usize) -> Vec<u8> {
    let size = BODY.len();
    let rest = BODY.get(start..).unwrap_or_default();
    let range = format!("Content-Range: bytes {start}-{}/{size}\r\n", size - 1);
    match start {
        0 => reply("200 OK", "", size, &rest[..most.min(size)]),
        _ if rest.is_empty() => unsatisfiable(&format!("Content-Range: bytes */{size}\r\n")),
        _ => reply("206 Partial Content", &range, rest.len(), &rest[..most.min(rest.len())]),
    }
}

fn unsatisfiable(headers: &str) -> Vec<u8> {
    reply("416 Range Not Satisfiable", headers, 0, &[])
}

/// A whole reply with at most `most` bytes from `start`, which gives `size` as the file's.
fn slice(start: usize, most: usize, size: &str) -> Vec<u8> {
    let end = BODY.len().min(start + most);
    let range = format!("Content-Range: bytes {start}-{}/{size}\r\n", end - 1);
    reply("206 Partial Content", &range, end - start, &BODY[start..end])
}

/// A reply that ends when its connection does.
fn unsized_reply(sent: &[u8]) -> Vec<u8> {
    [b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n", sent].concat()
}

/// A gateway, and the first byte that each GET asked it for. `answer` takes the number of the GET
/// and that byte. HEAD is told `size`.
fn serve(
    size: usize,
    answer: impl Fn(usize, usize) -> Vec<u8> + Send + 'static,
) -> (String, Starts) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}/ipfs", listener.local_addr().unwrap());
    let starts = Starts::default();
    let seen = starts.clone();
    thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let range = lines.iter().find_map(|line| line.strip_prefix("range: bytes="));
            let start = range.map_or(0, |range| range.split('-').next().unwrap().parse().unwrap());
            let mut seen = seen.lock().unwrap();
            let _ = stream.write_all(&match lines[0].as_str() {
                "HEAD /ipfs/QmKey HTTP/1.1" => reply("200 OK", "", size, &[]),
                "GET /ipfs/QmKey HTTP/1.1" => {
                    seen.push(start);
                    answer(seen.len() - 1, start)
                }
                _ => reply("404 Not Found", "", 0, &[]),
            });
        }
    });
    (address, starts)
}

fn honest(_: usize, start: usize) -> Vec<u8> {
    part(start, usize::MAX)
}

type Starts = Arc<Mutex<Vec<usize>>>;

struct Rig {
    addresses: String,
    folder: TempDir,
    file: [Entry; 1],
    starts: Starts,
}

impl Rig {
    fn new(size: usize, answer: impl Fn(usize, usize) -> Vec<u8> + Send + 'static) -> Self {
        let (addresses, starts) = serve(size, answer);
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key.params");
        let file = [Entry { label: "key".to_owned(), path, data: &DATA }];
        Self { addresses, folder, file, starts }
    }

    fn downloader(&self) -> Downloader {
        let mut downloader = Downloader::new(&self.addresses).unwrap();
        downloader.client = Client::builder().no_proxy().build().unwrap();
        downloader.first_pause = Duration::ZERO;
        downloader
    }

    fn held(&self) -> Option<Vec<u8>> {
        fs::read(&self.file[0].path).ok()
    }

    fn fetch(&self) -> Result<(), String> {
        let is_wanted = |_: &_| self.held().as_ref() != Some(&BODY);
        let fetched = self.downloader().fetch(self.folder.path(), &self.file, is_wanted, |_| ());
        fetched.map_err(|error| format!("{error:#}"))
    }

    #[track_caller]
    fn assert_fetched_from(&self, starts: &[usize]) {
        assert!(self.held().as_ref() == Some(&BODY) && !self.file[0].partial().exists());
        assert_eq!(*self.starts.lock().unwrap(), starts);
    }
}

#[test]
fn cut_connections_are_resumed_for_as_long_as_they_bring_bytes() {
    let rig = Rig::new(BODY.len(), |_, start| part(start, 25_000));
    rig.fetch().unwrap();
    rig.assert_fetched_from(&Vec::from_iter((0..200_000).step_by(25_000)));
}

#[test]
fn a_gateway_that_ignores_ranges_still_gives_the_file() {
    let rig = Rig::new(BODY.len(), |call, _| part(0, [70_000, 10, 150_000, usize::MAX][call]));
    rig.fetch().unwrap();
    rig.assert_fetched_from(&[0, 70_000, 70_000, 150_000]);
}

#[test]
fn a_whole_partial_file_is_only_checked() {
    let rig = Rig::new(BODY.len(), honest);
    fs::write(rig.file[0].partial(), &*BODY).unwrap();
    rig.fetch().unwrap();
    rig.assert_fetched_from(&[BODY.len()]);
}

#[test]
fn a_bad_reply_is_named_and_costs_nothing_that_was_received() {
    for (bad, cause) in [
        (reply("200 OK", "Content-Type: text/html\r\n", 2000, &[b'<'; 2000]), "a web page"),
        (reply("200 OK", "", 4, b"busy"), "sent less than"),
        (reply("504 Gateway Timeout", "", 0, &[]), "504 Gateway Timeout"),
        (slice(7, 100, "200000"), "did not send the part"),
        (reply("206 Partial Content", "", 4, b"junk"), "did not say which"),
        (reply("200 OK", "Content-Encoding: gzip\r\n", 2000, &[1; 2000]), "compressed"),
        (reply("200 OK", "", 1 << 40, &[1; 2000]), "over 128 GiB"),
        (unsatisfiable(""), "gave no size"),
        (unsatisfiable("Content-Range: bytes */0\r\n"), "sent less than"),
        (unsized_reply(&BODY[..500]), "gave no size"),
    ] {
        let answer =
            move |call, start| if call < 5 { bad.clone() } else { part(start, usize::MAX) };
        let rig = Rig::new(BODY.len(), answer);
        fs::write(rig.file[0].partial(), &BODY[..1000]).unwrap();
        let error = rig.fetch().unwrap_err();
        assert!(error.contains(cause) && rig.held().is_none(), "{error}");
        assert_eq!(fs::read(rig.file[0].partial()).unwrap(), BODY[..1000]);
        rig.fetch().unwrap();
        assert_eq!(rig.starts.lock().unwrap()[5..], [1000]);
    }
}

#[test]
fn a_damaged_file_is_replaced_only_by_the_right_one() {
    let wrong = reply("200 OK", "", BODY.len(), &[&[1], &BODY[1..]].concat());
    let answer = move |call, start| if call < 2 { wrong.clone() } else { honest(call, start) };
    let rig = Rig::new(BODY.len(), answer);
    fs::write(&rig.file[0].path, "damaged").unwrap();
    assert!(rig.fetch().unwrap_err().contains("not Filecoin's file"));
    assert_eq!(rig.held().unwrap(), b"damaged");
    rig.fetch().unwrap();
    rig.assert_fetched_from(&[7, 0, 7, 0]);
}

#[test]
fn nothing_is_asked_for_if_the_disk_is_too_small() {
    let rig = Rig::new(1 << 60, honest);
    assert!(rig.fetch().unwrap_err().contains("make room"));
    assert!(rig.starts.lock().unwrap().is_empty());
}

#[test]
fn two_fetches_at_once_download_once() {
    let rig = Rig::new(BODY.len(), |_, start| part(start, 100_000));
    let both = Barrier::new(2);
    let fetch = || {
        // Both find the file missing before either takes the lock.
        let first_look = std::sync::Once::new();
        let is_wanted = |_: &_| {
            let is_missing = rig.held().is_none();
            first_look.call_once(|| _ = both.wait());
            is_missing
        };
        rig.downloader().fetch(rig.folder.path(), &rig.file, is_wanted, |_| ()).unwrap();
    };
    thread::scope(|scope| _ = [scope.spawn(fetch), scope.spawn(fetch)]);
    rig.assert_fetched_from(&[0, 100_000]);
}

#[test]
fn lotuss_gateways_are_the_default_and_a_list_replaces_them() {
    let names = |addresses| {
        let gateways = Downloader::new(addresses).unwrap().gateways.into_iter();
        Vec::from_iter(gateways.map(|gateway| gateway.name.split(' ').next().unwrap().to_owned()))
    };
    assert_eq!(names(""), ["https://filecoin-proofs.chainsafe.dev", "https://vault.ezpdpz.net"]);
    assert_eq!(names("http://me:secret@a/ipfs, https://b/x/,"), ["http://a", "https://b"]);
}

#[test]
fn the_next_gateway_goes_on_where_one_stopped() {
    let down = reply("502 Bad Gateway", "", 0, &[]);
    let first = serve(BODY.len(), move |call, _| [part(0, 60_000), down.clone()][call].clone());
    let mut rig = Rig::new(BODY.len(), |_, start| part(start, 100_000));
    rig.addresses = format!("{},{}", first.0, rig.addresses);
    rig.fetch().unwrap();
    assert_eq!(*first.1.lock().unwrap(), [0, 60_000]);
    rig.assert_fetched_from(&[60_000, 160_000]);
}

#[test]
fn a_gateway_with_the_wrong_file_gives_way_to_the_next() {
    let first = serve(BODY.len(), |_, _| reply("200 OK", "", BODY.len(), &vec![7; BODY.len()]));
    let mut rig = Rig::new(BODY.len(), honest);
    rig.addresses = format!("{},{}", first.0, rig.addresses);
    rig.fetch().unwrap();
    assert_eq!(*first.1.lock().unwrap(), [0]);
    rig.assert_fetched_from(&[0]);
}

#[test]
fn a_refused_connection_is_tried_again() {
    // A socket that is bound and does not listen refuses connections, and keeps its port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let mut rig = Rig::new(BODY.len(), honest);
    let closed = format!("http://{}", socket.local_addr().unwrap());
    let open = std::mem::replace(&mut rig.addresses, closed.clone());
    let mut downloader = rig.downloader();
    downloader.first_pause = Duration::from_millis(20);
    let began = Instant::now();
    let error = downloader.fetch(rig.folder.path(), &rig.file, |_| true, |_| ()).unwrap_err();
    assert!(format!("{error:#}").contains("refused"), "{error:#}");
    assert!(began.elapsed() >= Duration::from_millis(20 + 40 + 80 + 160));

    rig.addresses = format!("{closed},{open}");
    rig.fetch().unwrap();
    rig.assert_fetched_from(&[0]);
}

#[test]
fn retry_after_is_obeyed_as_seconds_and_as_a_date() {
    let dated =
        "Date: Sun, 06 Nov 1994 08:49:37 GMT\r\nRetry-After: Sun, 06 Nov 1994 08:49:38 GMT\r\n";
    let rig = Rig::new(BODY.len(), move |call, start| match call {
        0 => reply("429 Too Many Requests", "Retry-After: 1\r\n", 0, &[]),
        1 => reply("503 Service Unavailable", dated, 0, &[]),
        _ => honest(call, start),
    });
    let began = Instant::now();
    rig.fetch().unwrap();
    assert!(began.elapsed() >= Duration::from_secs(2));
    rig.assert_fetched_from(&[0, 0, 0]);

    let rig = Rig::new(0, |_, _| reply("429 Too Many Requests", "Retry-After: 86400\r\n", 0, &[]));
    assert!(rig.fetch().unwrap_err().contains("a wait of 86400 s"));
    assert_eq!(*rig.starts.lock().unwrap(), [0]);
}

#[test]
fn any_part_that_a_gateway_may_send_is_used() {
    type Answer = fn(usize, usize) -> Vec<u8>;
    let cases: [(Answer, &[usize]); 6] = [
        // Less than was asked for, with and without the file's size.
        (|_, start| slice(start, 90_000, "200000"), &[1000, 91_000, 181_000]),
        (
            |call, start| if call < 2 { slice(start, 150_000, "*") } else { unsatisfiable("") },
            &[1000, 151_000, 200_000],
        ),
        // From an earlier byte, and from a later one.
        (|_, _| part(7, usize::MAX), &[1000]),
        (|call, start| honest(call, if call == 0 { 50_000 } else { start }), &[1000, 1000]),
        // No ranges at all.
        (|_, start| if start > 0 { unsatisfiable("") } else { part(0, usize::MAX) }, &[1000, 0]),
        // A cut that looks like the end.
        (|call, _| unsized_reply(&BODY[..[80_000, 200_000][call]]), &[1000, 80_000]),
    ];
    for (answer, starts) in cases {
        let rig = Rig::new(BODY.len(), answer);
        fs::write(rig.file[0].partial(), &BODY[..1000]).unwrap();
        rig.fetch().unwrap();
        rig.assert_fetched_from(starts);
    }
}

#[test]
fn what_another_program_left_is_kept_even_if_it_is_read_only() {
    for (mode, is_partial) in [(0o644, false), (0o444, false), (0o444, true)] {
        let rig = Rig::new(BODY.len(), honest);
        let path = if is_partial { rig.file[0].partial() } else { rig.file[0].path.clone() };
        let lock = rig.folder.path().join("fetch.lock");
        for (path, bytes) in [(&path, &BODY[..160_000]), (&lock, &[])] {
            fs::write(path, bytes).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        }
        rig.fetch().unwrap();
        rig.assert_fetched_from(&[160_000]);
    }
}

#[test]
fn only_the_holes_that_aria2_left_are_fetched() {
    let mut holed = BODY.clone();
    holed[10_300..50_001].fill(0);
    holed[120_000..].fill(0);
    let rig = Rig::new(BODY.len(), |_, start| slice(start, 81_000, "200000"));
    fs::write(&rig.file[0].path, &holed).unwrap();
    rig.fetch().unwrap();
    rig.assert_fetched_from(&[10_240, 119_808]);
}

#[test]
fn a_file_that_cannot_be_mended_is_fetched_afresh() {
    let flipped = [&[1], &BODY[1..]].concat();
    let with_error_page = [&BODY[..], b"<html>"].concat();
    for left in [&flipped[..], &flipped[..9000], &with_error_page] {
        let rig = Rig::new(BODY.len(), honest);
        fs::write(&rig.file[0].path, left).unwrap();
        rig.fetch().unwrap();
        rig.assert_fetched_from(&[left.len(), 0]);
    }
}
