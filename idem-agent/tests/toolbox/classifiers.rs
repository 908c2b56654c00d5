use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use idem::Class;
use idem::agent::{classify, retry_after};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpSocket;

use crate::support::BRIEF;

/// A port that refuses connections. The socket keeps anything else from taking it.
fn closed_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

fn post(address: SocketAddr) -> reqwest::RequestBuilder {
    reqwest::Client::builder().no_proxy().build().unwrap().post(format!("http://{address}/"))
}

/// Posts to a server that reads the request, writes `reply` and hangs up.
async fn answered_with(reply: String) -> reqwest::Result<reqwest::Response> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let request = post(listener.local_addr().unwrap()).send();
    let serve = async {
        let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
        while !lines.next_line().await.unwrap().unwrap().is_empty() {}
        lines.get_mut().write_all(reply.as_bytes()).await.unwrap();
    };
    tokio::join!(request, serve).0
}

#[tokio::test]
async fn a_refused_connection_is_not_applied() {
    let (_socket, address) = closed_port();
    assert_eq!(classify::io(&TcpStream::connect(address).unwrap_err()), Class::NotApplied);
    assert_eq!(classify::reqwest(&post(address).send().await.unwrap_err()), Class::NotApplied);
}

#[tokio::test]
async fn a_timeout_is_unknown() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(BRIEF)).unwrap();
    stream.write_all(b"charge").unwrap();
    assert_eq!(classify::io(&stream.read_exact(&mut [0]).unwrap_err()), Class::Unknown);

    let error = post(address).timeout(BRIEF).send().await.unwrap_err();
    assert_eq!((error.is_timeout(), classify::reqwest(&error)), (true, Class::Unknown));
}

#[tokio::test]
async fn a_hang_up_or_half_a_reply_is_unknown() {
    assert_eq!(classify::reqwest(&answered_with(String::new()).await.unwrap_err()), Class::Unknown);
    let half = answered_with("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n{".into()).await.unwrap();
    assert_eq!(classify::reqwest(&half.text().await.unwrap_err()), Class::Unknown);
}

#[tokio::test]
async fn a_status_goes_by_what_the_server_can_have_done() {
    for (status, class) in [
        (500, Class::Unknown),
        (503, Class::Unknown),
        (408, Class::Unknown),
        (409, Class::Unknown),
        (429, Class::NotApplied),
        (402, Class::RejectedWithCode("402".into())),
    ] {
        let reply = format!("HTTP/1.1 {status} No\r\nretry-after: 7\r\ncontent-length: 0\r\n\r\n");
        let response = answered_with(reply).await.unwrap();
        let wait = retry_after(response.headers()["retry-after"].to_str().unwrap());
        assert_eq!(wait.unwrap().as_secs(), 7);
        assert_eq!(classify::reqwest(&response.error_for_status().unwrap_err()), class, "{status}");
    }
    assert_eq!(classify::http_status(201), None);
}

#[test]
fn a_network_that_goes_away_may_have_carried_the_request() {
    use std::io::ErrorKind::{AddrNotAvailable, HostUnreachable, NetworkDown};
    for kind in [AddrNotAvailable, HostUnreachable, NetworkDown] {
        assert_eq!(classify::io(&kind.into()), Class::Unknown, "{kind}");
    }
}
