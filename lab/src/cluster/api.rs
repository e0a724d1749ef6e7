//! The API server, through kubectl's proxy: kubectl itself takes longer to start than most calls take.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Undo;
use crate::client::connect;
use crate::wait::until_ok;

const GIVE_UP: Duration = Duration::from_secs(600);

pub fn open() -> Undo {
    let script =
        "kubectl proxy --address 198.18.0.1 --accept-hosts . </dev/null >/dev/null 2>&1 & echo $! >/run/proxy.pid";
    let proxy = Undo::after("control", script, "kill $(cat /run/proxy.pid)");
    until_ok("kubectl's proxy", || connect(([198, 18, 0, 1], 8001).into()));
    proxy
}

#[track_caller]
pub fn call(method: &str, path: &str, body: &Value) -> Value {
    let (mut stream, body) = (connect(([198, 18, 0, 1], 8001).into()).unwrap(), body.to_string());
    let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
    let head = format!(
        "{method} {path} HTTP/1.0\r\nHost: lab\r\nContent-Type: application/{kind}\r\nContent-Length: {}",
        body.len()
    );
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.0 2"), "{response}");
    serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap()
}

pub fn get(path: &str) -> Value {
    call("GET", path, &Value::Null)
}

#[track_caller]
pub fn delete(path: &str) {
    call("DELETE", path, &json!({"apiVersion": "v1", "kind": "DeleteOptions"}));
}

/// The first address in a Service's status.
pub fn address_of(service: &Value) -> Option<std::net::IpAddr> {
    service["status"]["loadBalancer"]["ingress"][0]["ip"].as_str()?.parse().ok()
}

pub fn poll<T>(pause: Duration, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(start.elapsed() < GIVE_UP, "there was no answer");
        std::thread::sleep(pause);
    }
}
