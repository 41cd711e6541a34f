//! The protocols by which other programs query views.

mod access;
pub mod encoding;
pub mod flight;
pub mod grpc;
pub mod http;
pub mod odata;
mod parameters;
pub mod postgres;
mod request_body;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use access::SIGN_IN_WITHIN;
pub use access::{Access, Account, Limits};

pub struct Listener {
    pub socket: TcpListener,
    tls: Option<rustls::ServerConfig>,
    needs_tls: bool,
}

impl Listener {
    /// Off loopback it takes only TLS, unless a proxy provides that.
    pub async fn bind(address: SocketAddr, tls: Option<rustls::ServerConfig>, by_proxy: bool) -> std::io::Result<Self> {
        Ok(Self { socket: TcpListener::bind(address).await?, tls, needs_tls: !address.ip().is_loopback() && !by_proxy })
    }

    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn greeter(&self, protocols: &[&[u8]]) -> Greeter {
        Greeter { tls: self.acceptor(protocols), needs_tls: self.needs_tls }
    }

    fn acceptor(&self, protocols: &[&[u8]]) -> Option<TlsAcceptor> {
        self.tls.clone().map(|mut config| {
            config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
            Arc::new(config).into()
        })
    }
}

/// For protocols in which a client that wants TLS opens with it.
#[derive(Clone)]
pub struct Greeter {
    tls: Option<TlsAcceptor>,
    needs_tls: bool,
}

impl Greeter {
    pub async fn greet(self, socket: TcpStream) -> std::io::Result<Either<TlsStream<TcpStream>, TcpStream>> {
        const TLS_HANDSHAKE: u8 = 0x16;
        let mut first = [0];
        socket.set_nodelay(true)?;
        tokio::time::timeout(SIGN_IN_WITHIN, socket.peek(&mut first)).await??;
        Ok(match self.tls.filter(|_| self.needs_tls || first == [TLS_HANDSHAKE]) {
            Some(tls) => Either::Left(tokio::time::timeout(SIGN_IN_WITHIN, tls.accept(socket)).await??),
            None => Either::Right(socket),
        })
    }
}

/// Serves each connection in a task of its own, for ever.
pub async fn accept<F: Future<Output = ()> + Send + 'static>(listener: TcpListener, serve: impl Fn(TcpStream) -> F) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(tokio::spawn(serve(socket))),
            Err(error) => {
                tracing::warn!("cannot take a connection: {error}");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
}
