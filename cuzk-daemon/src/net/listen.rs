//! The sockets, and who may connect to them.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use axum::serve::Listener;
use ipnet::IpNet;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tracing::warn;

use crate::config::{Network, Text};
use crate::{Address, Config, Error, Result};

fn fault(address: &Address, cause: io::Error) -> Error {
    Error::Setting(format!("cannot listen on {address}: {cause}"))
}

/// A TCP port that hangs up on anyone outside `daemon.allow_from`.
pub struct Port {
    listener: TcpListener,
    allowed: Vec<IpNet>,
    refused: u64,
}

impl Port {
    pub async fn bind(address: SocketAddr, allowed: &[Text<Network>]) -> Result<Self> {
        let listener = TcpListener::bind(address).await;
        let listener = listener.map_err(|cause| fault(&Address::Tcp(address), cause))?;
        Ok(Self {
            listener,
            allowed: allowed.iter().map(|network| network.0.0).collect(),
            refused: 0,
        })
    }

    fn allows(&self, peer: IpAddr) -> bool {
        // A port bound to [::] sees IPv4 peers as ::ffff:a.b.c.d.
        self.allowed.iter().any(|network| network.contains(&peer.to_canonical()))
    }
}

impl Listener for Port {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        loop {
            let (stream, peer) = Listener::accept(&mut self.listener).await;
            if self.allows(peer.ip()) {
                // Only latency depends on it.
                let _ = stream.set_nodelay(true);
                return (stream, peer);
            }
            self.refused += 1;
            // Ever more rarely, so that strangers cannot fill the log.
            if self.refused.is_power_of_two() {
                warn!(refused = self.refused, "{} is not in daemon.allow_from", peer.ip());
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

/// A socket with a name and no file, which hangs up on other users.
pub struct Private(UnixListener);

impl Private {
    /// Gives `None` if another daemon has the name.
    pub fn bind(name: &str) -> Result<Option<Self>> {
        match UnixListener::bind(abstract_path(name)) {
            Ok(listener) => Ok(Some(Self(listener))),
            Err(cause) if cause.kind() == ErrorKind::AddrInUse => Ok(None),
            Err(cause) => Err(fault(&Address::Shared(name.to_owned()), cause)),
        }
    }
}

/// Linux takes a path that starts with a zero byte for a name that no file bears.
pub fn abstract_path(name: &str) -> String {
    format!("\0{name}")
}

/// Whether the other end is run by this process's user, or by root.
pub fn is_trusted(stream: &UnixStream) -> io::Result<bool> {
    Ok([rustix::process::geteuid().as_raw(), 0].contains(&stream.peer_cred()?.uid()))
}

impl Listener for Private {
    type Io = UnixStream;
    type Addr = tokio::net::unix::SocketAddr;

    async fn accept(&mut self) -> (UnixStream, Self::Addr) {
        loop {
            let (stream, peer) = Listener::accept(&mut self.0).await;
            if is_trusted(&stream).unwrap_or(false) {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.0.local_addr()
    }
}

/// Removes a socket's file when it is dropped.
pub struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Whether a daemon that has died left its socket there. Anything else in the way is an error.
async fn is_stale(path: &Path) -> io::Result<bool> {
    let Ok(existing) = path.symlink_metadata() else { return Ok(false) };
    if !existing.file_type().is_socket() {
        return Err(io::Error::other("that is not a socket; move it, or name another path"));
    }
    match UnixStream::connect(path).await {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(true),
        // A frozen daemon's backlog is full.
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
        _ => Err(io::Error::other("another daemon is listening there")),
    }
}

/// Takes over the socket of a daemon that has died, but not of one that lives.
pub async fn bind_unix(path: &Path) -> Result<(UnixListener, SocketFile)> {
    let bind = async {
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)?;
        }
        if is_stale(path).await? {
            fs::remove_file(path)?;
        }
        UnixListener::bind(path)
    };
    let listener = bind.await.map_err(|cause| fault(&Address::Unix(path.into()), cause))?;
    Ok((listener, SocketFile(path.into())))
}

/// Tries what binding would need, and leaves nothing behind.
fn try_unix(path: &Path) -> io::Result<()> {
    std::os::unix::net::SocketAddr::from_pathname(path)?;
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(is_stale(path))?;
    let path = std::path::absolute(path)?;
    let folder = path.ancestors().skip(1).find(|folder| folder.exists());
    tempfile::tempfile_in(folder.unwrap_or(&path)).map(drop)
}

/// The addresses that `serve` could not have now. A daemon that holds them is not disturbed.
pub fn faults(config: &Config) -> Vec<Error> {
    let attempt = |address: Address| {
        let cause = match &address {
            Address::Unix(path) => try_unix(path).err(),
            Address::Tcp(port) => std::net::TcpListener::bind(port).err(),
            Address::Shared(_) => None,
        };
        cause.map(|cause| fault(&address, cause))
    };
    let status = config.daemon.status_listen.map(Address::Tcp);
    [config.daemon.listen.0.clone()].into_iter().chain(status).filter_map(attempt).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_default_lets_in_loopback_and_private_networks_alone() {
        let allowed = Config::default().daemon.allow_from;
        let port = Port::bind(([127, 0, 0, 1], 0).into(), &allowed).await.unwrap();
        let allows = |peer: &str| port.allows(peer.parse().unwrap());
        assert!(
            ["127.0.0.2", "::1", "172.31.0.1", "::ffff:10.1.2.3", "fd00::1"]
                .into_iter()
                .all(allows)
        );
        assert!(
            !["172.32.0.1", "192.0.2.1", "::ffff:192.0.2.1", "2001:db8::1"].into_iter().any(allows)
        );
    }
}
