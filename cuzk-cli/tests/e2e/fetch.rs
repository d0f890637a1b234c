//! `cuzk params fetch` among other programs. Every gateway and proxy is on loopback.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver};

use rustix::fs::{FlockOperation, fcntl_lock};

use crate::server::Running;
use crate::support::Scratch;

/// A server, and the head of each GET that it has read. `answer` takes each connection.
fn serve(
    answer: impl Fn(&mut TcpStream, &dyn Fn(&TcpStream)) + Send + 'static,
) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let (asked, requests) = mpsc::channel();
    let read_head = move |stream: &TcpStream| {
        let lines = BufReader::new(stream).lines().map(Result::unwrap);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
        if head.starts_with("GET") {
            let _ = asked.send(head);
        }
    };
    std::thread::spawn(move || {
        listener.incoming().for_each(|stream| answer(&mut stream.unwrap(), &read_head));
    });
    (address.to_string(), requests)
}

const WRONG_FILE: &[u8] = b"HTTP/1.0 200 OK\r\nContent-Length: 4\r\n\r\nbusy";

#[test]
fn fetch_waits_for_lotus_keeps_its_bytes_and_then_keeps_lotus_out() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("keys")).unwrap();
    let lock_path = scratch.path("keys/fetch.lock");
    // As go4.org/lock does it.
    let lock_as_lotus = move |path: &_| {
        let file = File::create(path).unwrap();
        fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).map(|()| file)
    };
    let lotus = lock_as_lotus(&lock_path).unwrap();
    let (tried, tries) = mpsc::channel();
    let same_path = lock_path.clone();
    let (gateway, requests) = serve(move |stream, read_head| {
        read_head(stream);
        let _ = tried.send(lock_as_lotus(&same_path).is_ok());
        let _ = stream.write_all(WRONG_FILE);
    });
    let mut fetch = scratch.command("params fetch wpost-2k");
    fetch.env("IPFS_GATEWAY", format!("http://{gateway}")).stderr(Stdio::piped());
    let mut fetch = Running(fetch.spawn().unwrap());
    let mut said = BufReader::new(fetch.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(said.any(|line| line.contains("waiting for the Lotus or Curio")));
    assert!(tries.try_recv().is_err(), "nothing is asked for meanwhile");

    scratch.write(scratch.vk_path(), [1; 900]);
    fs::remove_file(&lock_path).unwrap();
    drop(lotus);
    assert!(requests.recv().unwrap().contains("range: bytes=900-"));
    assert!(said.last().unwrap().contains("not Filecoin's file"));
    assert_eq!(fetch.0.wait().unwrap().code(), Some(1));
    assert_eq!(Vec::from_iter(tries.try_iter()), [false; 4], "two HEADs and two GETs");
    assert_eq!(scratch.read(scratch.vk_path()), [1; 900]);
    assert!(!lock_path.exists());
}

#[test]
fn a_socks_proxy_is_used_and_named_without_its_password() {
    // It answers for the gateway itself, and connects to nothing.
    let (proxy, requests) = serve(|stream, read_head| {
        let mut exchange = |length, reply: &[u8]| {
            stream.read_exact(&mut vec![0; length]).unwrap();
            stream.write_all(reply).unwrap();
        };
        // RFC 1928 and 1929: the method, the user and password, and the address.
        exchange(3, &[5, 2]);
        exchange(3 + "me".len() + "secret".len(), &[1, 0]);
        exchange(10, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]);
        read_head(stream);
        let _ = stream.write_all(WRONG_FILE);
    });
    let (gateway, direct) = serve(|stream, read_head| read_head(stream));
    let scratch = Scratch::new();
    let mut fetch = scratch.command("params fetch wpost-2k");
    fetch.env("IPFS_GATEWAY", format!("http://{gateway}")).env("NO_PROXY", "");
    let error = fetch.env("HTTP_PROXY", format!("socks5://me:secret@{proxy}")).output();
    let error = String::from_utf8(error.unwrap().stderr).unwrap();
    assert!(error.contains(&format!("through the proxy socks5://{proxy}")), "{error}");
    assert!(error.contains("not Filecoin's file") && !error.contains("secret"), "{error}");
    assert_eq!((requests.try_iter().count(), direct.try_iter().count()), (1, 0));
}

#[test]
fn a_size_needs_no_unit_and_a_list_needs_a_folder() {
    let scratch = Scratch::new();
    for size in ["32", "32g", "32GiB", "32GB", "34359738368"] {
        let checked = scratch.run(&format!("params check {size}"), 1).out;
        assert_eq!(checked.lines().count(), 8, "{checked}");
        assert!(checked.lines().all(|line| line.contains("-32g ")), "{checked}");
    }
    scratch.run("params check 32k", 2);
    scratch.fails("params list", &["cannot read", "--params"]);
}
