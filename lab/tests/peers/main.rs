//! Sends odd but real inputs through nginx, HAProxy and Loadline. Where the first two agree, Loadline must too, or
//! docs/differences.md must say why not. That holds for each parser of HTTP/1.1. It needs no root, and uses only
//! loopback.

mod balancers;
mod case;
mod clients;
mod h2spec;
mod ingress;
mod members;
mod requests;
mod responses;
mod tls;

use std::collections::BTreeSet;

use balancers::{Balancers, LOADLINES, Loadline, Outcomes};
use case::Outcome;

const PAGE: &str = include_str!("../../../docs/differences.md");

#[test]
fn loadline_serves_what_nginx_and_haproxy_both_serve_or_the_docs_say_why_not() {
    let cases =
        [requests::http1(), requests::http2(), responses::responses(), responses::probes(), tls::all()].concat();
    let balancers = Balancers::start(&cases);
    let listed: BTreeSet<&str> =
        PAGE.lines().filter_map(|line| Some(line.strip_prefix("| ")?.split_once(" |")?.0)).skip(1).collect();
    let (mut faults, mut served, mut unused) = (Vec::new(), 0, listed.clone());
    for (case, Outcomes { nginx, haproxy, loadlines }) in cases.iter().zip(balancers.ask(&cases)) {
        // A row stands for an input's variants too, whose names go on after a comma.
        let row = listed.iter().find(|row| case.name == **row || case.name.starts_with(&format!("{row}, ")));
        served += usize::from(!loadlines.contains(&Outcome::Refused));
        for (Loadline { parser, .. }, loadline) in LOADLINES.into_iter().zip(loadlines) {
            let line = format!("{}: nginx {nginx:?}, HAProxy {haproxy:?}, Loadline ({parser}) {loadline:?}", case.name);
            println!("{line}");
            // A row that names a parser excuses only that one.
            match row.or_else(|| listed.get(format!("{}, read by {parser}", case.name).as_str())) {
                _ if case.is_unsafe && loadline != Outcome::Refused => faults.push(format!("must be refused: {line}")),
                _ if [&nginx, &haproxy].contains(&&loadline) => {}
                Some(row) => _ = unused.remove(row),
                None => faults.push(format!("differs, and is not listed: {line}")),
            }
        }
    }
    println!("{} inputs, of which Loadline serves {served} with both parsers", cases.len());
    faults.extend(unused.into_iter().map(|name| format!("is listed, and doesn't differ: {name}")));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    // A fault of the setup would have all three refuse alike.
    assert!(served * 2 > cases.len());
}
