use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::cli::CrdsArgs;
use crate::output::print;

pub fn run(args: &CrdsArgs) -> Result<ExitCode> {
    ensure!(!args.kubelb, "this version does not serve KubeLB's resources; leave out --kubelb");
    print(loadline_sources::CRDS)?;
    Ok(ExitCode::SUCCESS)
}
