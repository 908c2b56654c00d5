//! A loopback proxy that loses requests and replies.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// Cuts a connection at one request in ten, and at one reply in ten. Its first exchange is spared,
/// so that a client that tries again gets through.
pub async fn relay(listener: TcpListener, server: SocketAddr, seed: u64) {
    let mut dice = fastrand::Rng::with_seed(seed);
    while let Ok((client, _)) = listener.accept().await {
        tokio::spawn(carry(client, server, dice.fork()));
    }
}

async fn carry(mut client: TcpStream, to: SocketAddr, mut dice: fastrand::Rng) -> Option<()> {
    let mut server = TcpStream::connect(to).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let (mut request, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let (mut was_answered, mut loses_reply) = (false, false);
    loop {
        tokio::select! {
            read = client.read(&mut request) => {
                let length = read.ok().filter(|length| *length > 0)?;
                if std::mem::take(&mut was_answered) {
                    match dice.u8(..10) {
                        0 => return None,
                        roll => loses_reply = roll == 1,
                    }
                }
                server.write_all(&request[..length]).await.ok()?;
            }
            read = server.read(&mut reply) => {
                let length = read.ok().filter(|length| *length > 0 && !loses_reply)?;
                was_answered = true;
                client.write_all(&reply[..length]).await.ok()?;
            }
        }
    }
}
