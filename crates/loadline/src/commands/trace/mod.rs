//! Says which route a request would take, in some files or in a running instance.

mod files;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use loadline_cluster::Connection;

pub use self::text::describe;
use super::status::chosen_pod;
use super::status::client::Admin;
use crate::admin::token::Token;
use crate::cli::{Format, InstanceArgs, ReadingArgs};
use crate::output::{print, print_json};
use crate::trace::Query;
use crate::trace::view::TraceView;

#[derive(Debug, Args)]
pub struct TraceArgs {
    /// The scheme is http, https, tls, tcp or udp. The host is not resolved
    url: String,
    /// The request's method [default: GET]
    #[arg(long, short = 'X')]
    method: Option<String>,
    /// A header of the request; may be repeated
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// The server name of the handshake [default: the URL's host, unless that is an address]
    #[arg(long, value_name = "NAME")]
    sni: Option<String>,
    /// Try only this balancer, whatever address the URL has
    #[arg(long, value_name = "NAMESPACE/NAME")]
    balancer: Option<String>,
    /// Read this file, folder or - for standard input, instead of asking an instance; may be repeated
    #[arg(long, short, value_name = "PATH", conflicts_with = "kube")]
    file: Vec<PathBuf>,
    /// With --file, take every name and ID that the files lack as known
    #[arg(long, requires = "file")]
    assume_ids: bool,
    #[arg(long, short, default_value = "text")]
    output: Format,
    #[command(flatten)]
    instance: InstanceArgs,
    #[command(flatten)]
    reading: ReadingArgs,
}

/// Exits 2 if there is no answer, so that a script can't take a fault for a request that no route takes.
pub async fn run(args: TraceArgs) -> Result<ExitCode> {
    let view = match answer(&args).await {
        Ok(view) => view,
        Err(error) => {
            crate::log::write_error(&error);
            return Ok(ExitCode::from(2));
        }
    };
    match args.output {
        Format::Json => print_json(&view)?,
        Format::Text => print(&text::describe(&view))?,
    }
    Ok(if view.routed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn answer(args: &TraceArgs) -> Result<TraceView> {
    let query = Query {
        url: args.url.clone(),
        method: args.method.clone(),
        headers: args.header.clone(),
        sni: args.sni.clone(),
        balancer: args.balancer.clone(),
    };
    let (request, instance, namespace) = (query.read()?, &args.instance, &args.reading.namespace);
    if !args.file.is_empty() {
        files::trace_files(args, &request)
    } else if instance.kube {
        let pods = Connection::by_context(instance.context.as_deref()).await?.admin_pods(namespace).await?;
        Admin::Pod(chosen_pod(&pods, instance, namespace)?).trace(&query).await
    } else {
        Admin::at(&instance.admin, Token::read(&instance.token)?).trace(&query).await
    }
}
