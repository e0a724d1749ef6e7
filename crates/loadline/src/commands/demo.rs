//! The real balancer over two small backends, all on loopback.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::Permissions;
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{CommandFactory, FromArgMatches};
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;

use super::status::client::Admin;
use crate::cli::{DEFAULT_ADMIN, DemoArgs, RunArgs};
use crate::output::print;

/// The hostname in the self-signed certificate.
const NAME: &str = "web.test";
const MANIFEST: &str = include_str!("../../assets/demo.yaml");

pub async fn run(args: DemoArgs) -> Result<ExitCode> {
    let home =
        tempfile::Builder::new().prefix("loadline-demo-").permissions(Permissions::from_mode(0o700)).tempdir()?;
    let (manifests, state) = (home.path().join("manifests"), home.path().join("state"));
    let file = manifests.join("web.yaml");
    let (chain, key) = loadline_tls::self_signed(NAME)?;
    let manifest = MANIFEST
        .replace("@HTTPS_PORT@", &args.https_port.to_string())
        .replace("@PORT@", &args.port.to_string())
        .replace("@BLUE@", &backend("blue").await?.to_string())
        .replace("@GREEN@", &backend("green").await?.to_string());
    std::fs::create_dir(&manifests)?;
    std::fs::write(&file, manifest)?;
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls",
        "metadata": {"name": "web-tls", "namespace": "demo"},
        "stringData": {"tls.crt": chain, "tls.key": key},
    });
    std::fs::write(manifests.join("certificate.json"), secret.to_string())?;
    let trusted = home.path().join("certificate.pem");
    std::fs::write(&trusted, chain)?;

    let flags: [OsString; 9] = [
        "run".into(),
        "--dir".into(),
        manifests.into(),
        "--state".into(),
        state.into(),
        "--admin".into(),
        (&args.admin).into(),
        "--log-level=warn".into(),
        "--stop-timeout=0".into(),
    ];
    // LOADLINE_* variables are meant for a real instance.
    let command = RunArgs::command().mut_args(|flag| flag.env(None));
    let balancer = crate::run::run(RunArgs::from_arg_matches(&command.try_get_matches_from(flags)?)?);
    tokio::select! {
        biased;
        stopped = balancer => stopped,
        Err(error) = print_instructions(&args, &file, &trusted) => Err(error),
    }
}

/// Starts a backend, and returns its port.
async fn backend(name: &'static str) -> Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let port = listener.local_addr()?.port();
    let hello = move |_| async move {
        Ok::<_, Infallible>(hyper::Response::new(Full::new(Bytes::from(format!("Hello from {name}\n")))))
    };
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(
                hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(hello)),
            );
        }
    });
    Ok(port)
}

/// Prints what to try, once both balancers are ready.
async fn print_instructions(args: &DemoArgs, file: &Path, trusted: &Path) -> Result<()> {
    let address = ready_address(&args.admin, "demo/web").await?;
    let gateway = ready_address(&args.admin, "demo/edge").await?;
    let admin_flag = if args.admin == DEFAULT_ADMIN { String::new() } else { format!(" --admin {}", args.admin) };
    let program = std::env::args().next().unwrap_or_else(|| "loadline".into());
    let (port, https_port, file, trusted, admin) =
        (args.port, args.https_port, file.display(), trusted.display(), &args.admin);
    Ok(print(&format!(
        "Loadline is balancing over two backends: blue, and the canary green, which gets one request in four.\n\n  \
         Try it     curl http://{address}:{port}/\n  \
         HTTPS      curl --cacert {trusted} --resolve {NAME}:{https_port}:{address} https://{NAME}:{https_port}/\n  \
         Edit it    {file}\n  \
         Ask it     {program} status demo/web{admin_flag}\n  \
         Dashboard  http://{admin}/\n\n\
         A Gateway has them too. Its route sends /green and the header x-canary to green, and the rest to blue.\n\n  \
         By path    curl http://{gateway}:{port}/green\n  \
         By header  curl -H 'x-canary: yes' http://{gateway}:{port}/\n  \
         Trace it   {program} trace http://{gateway}:{port}/green{admin_flag}\n  \
         Ask it     {program} status demo/edge{admin_flag}\n\n\
         Ctrl-C stops it, and removes the folder.\n"
    ))?)
}

/// Waits until a balancer is served, and returns its address.
async fn ready_address(admin: &str, name: &str) -> Result<IpAddr> {
    loop {
        tokio::time::sleep(Duration::from_millis(20)).await;
        let status = Admin::at(admin, None).status(Some(name)).await.ok();
        let Some(balancer) = status.and_then(|mut status| status.balancers.pop()) else { continue };
        if let Some(why) = balancer.listeners.iter().find_map(|listener| listener.error.as_ref()) {
            bail!("{why}; choose another port with --port or --https-port");
        }
        if let Some(address) = balancer.addresses.first().filter(|_| balancer.ready) {
            return Ok(*address);
        }
    }
}
