//! The `loadline` command: wiring, and no decisions.
#![forbid(unsafe_code)]

mod acme;
mod admin;
mod cli;
mod commands;
mod dns;
mod guard_words;
mod log;
mod output;
mod route_words;
mod run;
mod trace;
mod webhook;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use cli::{Cli, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let result = match Cli::parse_from(arguments()).command {
        Command::Demo(args) => on_runtime(commands::demo::run(args)),
        Command::Run(args) => on_runtime(run::run(*args)),
        Command::Check(args) => commands::check::run(&args),
        Command::Convert(args) => commands::convert::run(&args),
        Command::Doctor(args) => on_runtime(commands::doctor::run(args)),
        Command::Completions(args) => commands::manual::completions(&args),
        Command::Man => commands::manual::man(),
        Command::Status(args) => on_runtime(commands::status::run(args)),
        Command::Trace(args) => on_runtime(commands::trace::run(*args)),
        Command::Started(args) => on_runtime(commands::status::started(args)),
        Command::Explain(args) => commands::explain::run(&args),
        Command::Crds(args) => commands::crds::run(&args),
        Command::Tenant(args) => on_runtime(commands::tenant::run(args)),
        Command::Release(args) => on_runtime(commands::release::run(args)),
        Command::Cleanup(args) => on_runtime(commands::cleanup::run(args)),
    };
    let code = result.unwrap_or_else(|error| {
        log::write_error(&error);
        ExitCode::FAILURE
    });
    log::flush();
    code
}

/// The command line. When run through a link named `kubectl-loadline`, the commands that take `--kube` get that flag.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    if let [program, command, rest @ ..] = &arguments[..]
        && Path::new(program).ends_with("kubectl-loadline")
        && ["status", "trace", "doctor", "release"].iter().any(|name| command == name)
        && !rest.iter().any(|argument| argument == "--kube" || names_a_file(argument))
    {
        arguments.insert(2, "--kube".into());
    }
    arguments
}

/// Whether this is the flag that makes `trace` read files instead of asking a cluster.
fn names_a_file(argument: &OsString) -> bool {
    argument.to_str().is_some_and(|argument| argument.starts_with("-f") || argument.starts_with("--file"))
}

/// Runs the control plane on this thread. Workers, probes, DNS and the announcer start their own threads.
fn on_runtime(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    result
}
