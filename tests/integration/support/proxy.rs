//! Stands before one of the tests' own servers, so that a test can take that away without stopping it for the others.

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::block_on;

pub struct Proxy {
    pub port: u16,
    is_up: watch::Sender<bool>,
}

impl Proxy {
    pub fn before(server: u16) -> Self {
        let (is_up, state) = watch::channel(true);
        block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let port = listener.local_addr().unwrap().port();
            tokio::spawn(async move {
                while let Ok((mut client, _)) = listener.accept().await {
                    let mut state = state.clone();
                    tokio::spawn(async move {
                        let pass = async {
                            tokio::io::copy_bidirectional(
                                &mut client,
                                &mut TcpStream::connect(("127.0.0.1", server)).await?,
                            )
                            .await
                        };
                        tokio::select! {
                            biased;
                            _ = state.wait_for(|is_up| !is_up) => {}
                            _ = pass => {}
                        }
                    });
                }
            });
            Self { port, is_up }
        })
    }

    /// While it is down, connections are cut and new ones closed at once.
    pub fn set_up(&self, is_up: bool) {
        self.is_up.send_replace(is_up);
    }
}
