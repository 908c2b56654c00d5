//! A server in this process, on loopback.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use idem_core::store::{MemoryStore, Store};
use idem_core::{Ledger, Options};
use idem_server::{Config, Role, Server, Tokens};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// Dropping it shuts the server down.
pub struct Hosted {
    /// `http://127.0.0.1:PORT`, with no slash at the end.
    pub url: String,
    pub address: SocketAddr,
    pub store: Arc<dyn Store>,
    pub tokens: Tokens,
    stop: oneshot::Sender<()>,
    serving: JoinHandle<io::Result<()>>,
}

impl Hosted {
    /// On a memory store, with the defaults.
    pub async fn start() -> Self {
        Self::on(MemoryStore::new(), Config::default()).await
    }

    pub async fn on(store: impl Store, config: Config) -> Self {
        let store: Arc<dyn Store> = Arc::new(store);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let url = format!("{}://{address}", if config.tls.is_some() { "https" } else { "http" });
        let server = Server::new(Arc::clone(&store), config).unwrap();
        let (stop, stopped) = oneshot::channel();
        let serving = tokio::spawn(server.serve(listener, async { _ = stopped.await }));
        let tokens = Tokens::new(Arc::clone(&store)).unwrap();
        Self { url, address, store, tokens, stop, serving }
    }

    pub async fn token(&self, namespace: &str, role: Role) -> String {
        self.tokens.create(namespace, role, None).await.unwrap().0
    }

    /// The server's store, reached directly.
    pub fn ledger(&self, namespace: &str) -> Ledger {
        Ledger::new(Arc::clone(&self.store), Options::new()).unwrap().namespace(namespace).unwrap()
    }

    /// Shuts the server down, and waits for it.
    pub async fn stop(self) {
        drop(self.stop);
        self.serving.await.unwrap().unwrap();
    }
}

/// A client that follows no redirect and uses no proxy.
pub fn client() -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.redirect(reqwest::redirect::Policy::none()).build().unwrap()
}
