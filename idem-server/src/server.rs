//! Connections: accepting them, and letting them finish at shutdown.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, net};

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use idem_core::Error;
use idem_core::store::Store;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::auth::{Caller, Role};
use crate::config::Config;
use crate::state::AppState;
use crate::{api, page, problem};

/// A hosted ledger. It sweeps expired records in the background for as long as it lives.
pub struct Server {
    state: AppState,
    tls: Option<TlsAcceptor>,
}

impl Server {
    /// A server for `store`, which also holds its [`Tokens`](crate::Tokens).
    pub fn new(store: impl Store, config: Config) -> Result<Self, Error> {
        let state = AppState::new(Arc::new(store), &config)?;
        Ok(Self { state, tls: config.tls.map(|tls| tls.0.into()) })
    }

    /// Only the operator's page, for `user` in one namespace, with no token. Returns its path too, which
    /// is random: whoever lacks that gets nothing. A cookie would go to every port of the host.
    #[doc(hidden)]
    pub fn for_owner(
        store: impl Store,
        config: Config,
        (namespace, user): (&str, &str),
    ) -> Result<(Self, String), Error> {
        let mut server = Self::new(store, config)?;
        let (ledger, namespace) = (server.state.ledger.namespace(namespace)?, namespace.to_owned());
        let owner =
            Caller { ledger, namespace, role: Role::Operator, credential: format!("user {user}") };
        let secret = uuid::Uuid::new_v4().simple().to_string();
        server.state.owner = Some((owner, secret.as_str().into()));
        Ok((server, format!("/{secret}/")))
    }

    /// Serves until `shutdown` completes. It then refuses new connections, and gives the requests
    /// under way [`Limits::shutdown_time`](crate::Limits::shutdown_time) to finish.
    ///
    /// It must be polled on a Tokio 1 runtime with I/O and time, and fails only if that runtime
    /// cannot take the listener.
    pub async fn serve(
        self,
        listener: net::TcpListener,
        shutdown: impl Future<Output = ()>,
    ) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let mut listener = TcpListener::from_std(listener)?;
        let Self { state, tls } = self;
        let router = match &state.owner {
            Some((_, secret)) => Router::new()
                .nest_service(&format!("/{secret}"), page::routes().with_state(state.clone())),
            None => api::routes(&state)
                .merge(page::routes())
                .layer(axum::middleware::map_response(problem::from_plain))
                .with_state(state.clone()),
        };
        let (close, closing) = watch::channel(());
        let connection = Connection { router, header_time: state.limits.header_time, closing };

        let (mut open, mut shutdown) = (JoinSet::new(), pin!(shutdown));
        loop {
            tokio::select! {
                // axum's `accept` rides out errors such as too many open files.
                (stream, _) = Listener::accept(&mut listener) => {
                    open.spawn(connection.clone().accept(stream, tls.clone()));
                }
                Some(_) = open.join_next() => {}
                () = &mut shutdown => break,
            }
        }
        drop((listener, close));
        let drained = async { while open.join_next().await.is_some() {} };
        if timeout(state.limits.shutdown_time, drained).await.is_err() {
            tracing::warn!(target: "idem", "{} requests were cut off by the shutdown", open.len());
            open.shutdown().await;
        }
        state.ledger.flush().await;
        Ok(())
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("limits", &self.state.limits).finish_non_exhaustive()
    }
}

#[derive(Clone)]
struct Connection {
    router: Router,
    header_time: Duration,
    /// Its sender is dropped at shutdown.
    closing: watch::Receiver<()>,
}

/// A connection's errors are its client's, so none is reported.
impl Connection {
    async fn accept(self, stream: TcpStream, tls: Option<TlsAcceptor>) {
        let _ = stream.set_nodelay(true);
        let Some(tls) = tls else { return self.serve(stream).await };
        if let Ok(Ok(stream)) = timeout(self.header_time, tls.accept(stream)).await {
            self.serve(stream).await;
        }
    }

    async fn serve(mut self, stream: impl AsyncRead + AsyncWrite + Unpin + 'static) {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.header_time);
        let service = TowerToHyperService::new(self.router);
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            _ = &mut connection => return,
            _ = self.closing.changed() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }
}
