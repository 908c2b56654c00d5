use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use idem_server::{Config, Role, Tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

/// Makes a self-signed certificate for 127.0.0.1, and its key, in `folder`.
fn pem_files(folder: &Path) -> [PathBuf; 2] {
    let request = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
                   -subj /CN=ledger -out loopback-cert.pem -keyout loopback-key.pem \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let made = Command::new("openssl").args(request.split(' ')).current_dir(folder).output();
    let made = made.expect("this test needs the `openssl` command");
    assert!(made.status.success(), "{made:?}");
    ["loopback-cert.pem", "loopback-key.pem"].map(|name| folder.join(name))
}

#[tokio::test]
async fn with_a_certificate_the_server_speaks_only_tls() {
    let folder = tempfile::tempdir().unwrap();
    let ([chain, key], mut config) = (pem_files(folder.path()), Config::default());
    config.tls = Some(Tls::from_pem_files(&chain, &key).unwrap());
    let hosted = Hosted::on(MemoryStore::new(), config).await;
    assert!(client().get(format!("http://{}/health", hosted.address)).send().await.is_err());
    let root = reqwest::Certificate::from_pem(&std::fs::read(chain).unwrap()).unwrap();
    let trusting = reqwest::Client::builder().no_proxy().tls_certs_only([root]).build().unwrap();
    accepted(trusting.get(format!("{}/health", hosted.url))).await;
}

#[test]
fn swapped_pem_files_are_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let [chain, key] = pem_files(folder.path());
    let refusal = Tls::from_pem_files(&key, &chain).unwrap_err().to_string();
    assert!(refusal.contains("loopback-cert.pem is not a readable PEM private key"), "{refusal}");
}

#[tokio::test]
async fn a_request_that_never_ends_does_not_hold_up_the_shutdown() {
    let mut config = Config::default();
    (config.limits.shutdown_time, config.limits.body_time) =
        (Duration::ZERO, Duration::from_hours(1));
    let hosted = Hosted::on(MemoryStore::new(), config).await;
    let token = hosted.token("acme", Role::Agent).await;
    let mut stream = TcpStream::connect(hosted.address).await.unwrap();
    let head = format!(
        "POST /v1/calls HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {token}\r\n\
         expect: 100-continue\r\ncontent-length: 2\r\n\r\n"
    );
    stream.write_all(head.as_bytes()).await.unwrap();
    stream.read_u8().await.unwrap();
    tokio::time::timeout(Duration::from_secs(60), hosted.stop()).await.unwrap();
}
