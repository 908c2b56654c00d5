//! A TCP proxy that knows enough of the protocol to count round trips, and to lose one.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

/// Where in a commit's round trip its connection ends.
#[derive(Clone, Copy, Debug)]
pub enum Cut {
    BeforeItArrives,
    AfterItCommits,
    /// The request stays on its way until [`Proxy::deliver_late`].
    WhileItIsDelayed,
}

#[derive(Default)]
pub struct Conditions {
    /// For the next commit only.
    pub cut: Option<Cut>,
    /// Whether that cut starts a spell of `refuses`.
    pub refuses_after_cut: bool,
    /// Closes each connection that is made or used.
    pub refuses: bool,
    /// Swallows every request, and keeps its connection open.
    pub is_silent: bool,
    /// After how many round trips `is_silent` starts.
    pub silent_after: Option<usize>,
    /// The size of all replies.
    pub bytes_received: usize,
    /// The size of all requests.
    pub bytes_sent: usize,
    pub round_trips: usize,
    pub refusals: usize,
    delayed: Option<(TcpStream, Vec<u8>)>,
}

#[derive(Clone)]
pub struct Proxy {
    /// The ledger, by way of the proxy.
    pub url: String,
    conditions: Arc<Mutex<Conditions>>,
}

impl Proxy {
    /// `url` must have a user, a database and a query.
    pub fn to(url: &str) -> Self {
        let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
        let proxy = Self { url: format!("{url}&sslmode=disable"), conditions: Arc::default() };
        let shared = proxy.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (proxy, server) = (shared.clone(), server.clone());
                thread::spawn(move || proxy.relay(client, TcpStream::connect(server)?));
            }
        });
        proxy
    }

    pub fn conditions(&self) -> MutexGuard<'_, Conditions> {
        self.conditions.lock().unwrap()
    }

    pub fn cut_next_commit(&self, cut: Cut, then_refuse: bool) {
        let mut conditions = self.conditions();
        (conditions.cut, conditions.refuses_after_cut) = (Some(cut), then_refuse);
    }

    /// Returns once the server has dealt with the delayed request.
    pub fn deliver_late(&self) {
        let (mut server, request) = self.conditions().delayed.take().unwrap();
        exchange(&mut server, &request).unwrap();
    }

    fn relay(&self, mut client: TcpStream, mut server: TcpStream) -> io::Result<()> {
        // The first message has no tag.
        let mut request = sized(&mut client)?;
        loop {
            let mut conditions = self.conditions();
            if conditions.refuses {
                conditions.refusals += 1;
                return Ok(());
            }
            let is_commit = request.windows(14).any(|text| text == b".commit_batch(");
            conditions.is_silent |= conditions.silent_after == Some(conditions.round_trips);
            let (cut, is_silent) = (conditions.cut.take_if(|_| is_commit), conditions.is_silent);
            conditions.refuses = cut.is_some() && conditions.refuses_after_cut;
            conditions.round_trips += 1;
            conditions.bytes_sent += request.len();
            drop(conditions);
            match cut {
                None if is_silent => return io::copy(&mut client, &mut io::sink()).map(drop),
                None => {
                    let reply = exchange(&mut server, &request)?;
                    self.conditions().bytes_received += reply.len();
                    client.write_all(&reply)?;
                }
                Some(Cut::BeforeItArrives) => return Ok(()),
                Some(Cut::AfterItCommits) => return exchange(&mut server, &request).map(drop),
                Some(Cut::WhileItIsDelayed) => {
                    self.conditions().delayed = Some((server, request));
                    return Ok(());
                }
            }
            // A client waits after Sync, Flush, a simple query or a password.
            request = messages_until(&mut client, |tag, _| b"SHQp".contains(&tag))?;
        }
    }
}

fn exchange(server: &mut TcpStream, request: &[u8]) -> io::Result<Vec<u8>> {
    server.write_all(request)?;
    // A server waits after ReadyForQuery, or once it has asked for a password in any of four ways.
    messages_until(server, |tag, body| {
        tag == b'Z' || (tag == b'R' && matches!(body[3], 3 | 5 | 10 | 11))
    })
}

fn messages_until(
    from: &mut TcpStream,
    is_last: impl Fn(u8, &[u8]) -> bool,
) -> io::Result<Vec<u8>> {
    let mut messages = Vec::new();
    loop {
        let mut tag = [0];
        from.read_exact(&mut tag)?;
        let message = sized(from)?;
        messages.extend(tag.iter().chain(&message));
        if is_last(tag[0], &message[4..]) {
            return Ok(messages);
        }
    }
}

/// A length that counts itself, and what follows it.
fn sized(from: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut message = length.to_vec();
    message.resize(u32::from_be_bytes(length) as usize, 0);
    from.read_exact(&mut message[4..])?;
    Ok(message)
}
