//! A client's request and a member's response, through the matching and the filters of fuzz/routes.yaml.
#![no_main]

use std::sync::LazyLock;
use std::time::SystemTime;

use loadline_http::{ClientInfo, Context, MatchInput, RouteIndex, Step, normal_path, on_request, on_response_to};
use loadline_http1::request::{self, Parsed};
use loadline_http1::response::{self, Head, write_head};
use loadline_model::Filter;
use loadline_objects::manifest::Manifest;
use loadline_planner::{Options, Planner, Site};

static TABLES: LazyLock<Vec<RouteIndex>> = LazyLock::new(|| {
    let mut planner = Planner::with_ingress_classes(Options::new(Site::Folder), vec!["loadline".into()]);
    let objects = Manifest::parse("routes.yaml", include_str!("../routes.yaml")).objects;
    objects.into_iter().flat_map(|object| object.content.unwrap()).for_each(|input| planner.take(input));
    planner.settle();
    let tables = planner.spec_changes().into_iter().flat_map(|(_, spec)| spec).flat_map(|spec| spec.tables);
    let tables: Vec<_> = tables.map(RouteIndex::new).collect();
    assert!(tables.iter().filter(|index| index.table().routes().count() > 3).count() >= 2, "the routes are not served");
    tables
});

/// No text of the client's or the member's may end a line.
fn assert_one_head(bytes: &[u8], fields: usize) {
    let count = |wanted| bytes.iter().filter(|byte| **byte == wanted).count();
    assert!(count(b'\n') == count(b'\r') && count(b'\n') <= fields + 4, "{}", bytes.escape_ascii());
    assert!(bytes.windows(4).position(|end| end == b"\r\n\r\n") == Some(bytes.len() - 4), "{}", bytes.escape_ascii());
}

fn serve(index: &RouteIndex, client: &ClientInfo, bytes: &[u8]) -> Option<()> {
    let Parsed::Whole(whole) = request::parse(bytes) else { return None };
    let (mut head, mut context) = (whole.head, Context::new(client));
    head.check().ok()?;
    head.take_connection_options();
    let normal = normal_path(head.path());
    assert_eq!(normal_path(&normal), normal);
    let id = index.find(MatchInput::of(None, &head))?;
    index.note_captures(id, &mut head);
    let is_the_proxys =
        |filter: &&Filter| matches!(filter, Filter::BodyLimit(_) | Filter::RateLimit(_) | Filter::Access(_));
    let filters = || index.route(id).unwrap().filters.iter().filter(|filter| !is_the_proxys(filter));
    for filter in filters() {
        match on_request(filter, &mut head, &mut context) {
            Step::Continue => {}
            Step::Respond(local) => {
                let mut texts = local.fields.iter().flat_map(|(_, value)| value);
                assert!(!texts.any(|byte| b"\r\n".contains(byte)), "{local:?}");
                return None;
            }
            _ => return None,
        }
    }
    assert_one_head(&request::write(&head, &[]), head.fields.iter().len());
    let answer = |answer: Head<'_>| {
        let (mut answer, mut written) = (answer.to_response_head(), Vec::new());
        filters()
            .rev()
            .for_each(|filter| on_response_to(&head, filter, &mut answer, &context, || SystemTime::UNIX_EPOCH));
        write_head(&mut written, &answer, false);
        assert_one_head(&written, answer.fields.iter().len());
    };
    response::read(&bytes[whole.length..], false, answer).ok().map(drop)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let client = ClientInfo::new("192.0.2.7", ([192, 0, 2, 1], 80).into(), bytes.len().is_multiple_of(2));
    TABLES.iter().for_each(|index| _ = serve(index, &client, bytes));
});
