//! Files that are broken, half written, or saved in unusual ways.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;

use loadline_lab::backend::Backend;
use loadline_lab::client::who;
use loadline_lab::load::Load;
use loadline_lab::wait::{until, until_equal};
use serde_json::{Value, json};

use crate::site::{Service, Site, documents};

/// Line 6 has the scheduler, and line 8 the type.
fn manifest(backend: &Backend) -> String {
    format!(
        "apiVersion: v1\nkind: Service\nmetadata:\n  name: web\n  annotations:\n    loadline.io/scheduler: round-robin\n\
         spec:\n  type: LoadBalancer\n  ports:\n    - port: 8080\n---\n\
         apiVersion: discovery.k8s.io/v1\nkind: EndpointSlice\nmetadata:\n  name: web\n  labels: {{kubernetes.io/service-name: web}}\n\
         addressType: IPv4\nendpoints:\n  - addresses: [{}]\nports:\n  - port: {}\n",
        backend.address.ip(),
        backend.address.port()
    )
}

fn serving() -> (Site, Backend, std::net::SocketAddr) {
    let mut site = Site::empty();
    let backend = site.backend("a");
    site.write("web.yaml", &manifest(&backend));
    site.start();
    let web = site.address_of("web");
    (site, backend, web)
}

#[test]
fn a_bad_edit_gets_file_line_and_cause_and_the_last_good_one_stays_across_a_restart() {
    let (mut site, backend, web) = serving();
    let good = manifest(&backend);
    for (from, to, code, line, cause) in [
        ("round-robin", "random", "invalid_annotation_value", 6, "must be flow-hash"),
        ("round-robin", "5", "unquoted_value", 6, "in quotes"),
        ("  type: Load", "\ttype: Load", "invalid_yaml", 8, "tab"),
        ("type: LoadBalancer", "type: Loadbalancer", "invalid_field", 8, "must be one of"),
        ("  type: Load", "  typ: Load", "unknown_field", 8, "spec.typ "),
        ("port: 8080", "port: 80800", "invalid_field", 10, "1 to 65535"),
    ] {
        site.write("web.yaml", &good.replace(from, to));
        let is_it = |found: &Value| found["code"] == code && found["line"] == line;
        let diagnostic = until(code, || site.balancer("web")["diagnostics"][0].clone(), is_it);
        assert!(
            diagnostic["file"].as_str().unwrap().ends_with("web.yaml")
                && diagnostic["message"].as_str().unwrap().contains(cause),
            "{diagnostic}"
        );
        assert!(site.process().log().contains(&format!("web.yaml:{line}: ")));
        assert_eq!(who(web).unwrap(), "a");
        site.start();
        assert_eq!((site.address_of("web"), who(web).unwrap()), (web, "a".into()), "after {to:?}");
        assert_eq!(
            (&site.balancer("web")["verdict"], &site.listener("web")["scheduler"]),
            (&json!("reject"), &json!("round-robin"))
        );
    }
    site.write("web.yaml", &good);
    until_equal(|| site.balancer("web")["verdict"].clone(), "accept");
}

#[test]
fn a_file_cut_anywhere_in_a_line_changes_nothing() {
    let (site, backend, web) = serving();
    let good = manifest(&backend);
    let load = Load::start(move || who(web));
    // Each of these is valid YAML, and most are valid objects.
    for end in [0, good.find("80\n---").unwrap(), good.find("Slice").unwrap(), good.len() - 2] {
        site.write("web.yaml", &good[..end]);
        site.await_diagnostic("web", "unfinished_file");
        load.wait_for_more(10);
        site.write("web.yaml", &good);
        until_equal(|| site.status()["problems"].clone(), json!([]));
    }
    load.assert_no_failure();
}

#[test]
fn a_file_is_not_read_while_its_writer_has_it_open() {
    let (site, backend, web) = serving();
    let edited = manifest(&backend).replace("round-robin", "source-hash");
    let (service, slice) = edited.split_at(edited.find("---").unwrap());
    let mut file = File::create(site.manifests().join("web.yaml")).unwrap();
    file.write_all(service.as_bytes()).unwrap();
    site.await_diagnostic("web", "unfinished_file");
    assert_eq!((who(web).unwrap(), &site.listener("web")["scheduler"]), ("a".into(), &json!("round-robin")));
    file.write_all(slice.as_bytes()).unwrap();
    drop(file);
    until_equal(|| site.listener("web")["scheduler"].clone(), "source-hash");
}

#[test]
fn a_renamed_file_or_a_folder_that_is_away_moves_nothing() {
    let (site, _backend, web) = serving();
    let load = Load::start(move || who(web));
    fs::create_dir(site.manifests().join("apps")).unwrap();
    fs::rename(site.manifests().join("web.yaml"), site.manifests().join("apps/site.yml")).unwrap();
    let away = site.home.path().join("away");
    load.wait_for_more(50);
    fs::rename(site.manifests(), &away).unwrap();
    site.await_diagnostic("web", "unreadable_file");
    load.wait_for_more(300);
    fs::rename(away, site.manifests()).unwrap();
    until_equal(|| site.balancer("web")["verdict"].clone(), "accept");
    load.assert_no_failure();
}

#[test]
fn a_second_and_different_definition_is_refused_and_an_editors_backup_is_not_read() {
    let (site, backend, web) = serving();
    let other = manifest(&backend).replace("port: 8080", "port: 8081");
    for backup in ["web.yaml~", ".web.yaml.swp", "#web.yaml#", "web.yaml.bak", ".#web.yaml"] {
        site.write(backup, &other);
    }
    site.write("a-copy.yaml", &other);
    assert!(site.await_diagnostic("web", "duplicate_object")["message"].as_str().unwrap().contains("a-copy.yaml:1"));
    assert_eq!(who(web).unwrap(), "a");
    site.remove("a-copy");
    until_equal(|| site.status()["problems"].clone(), json!([]));
}

#[test]
fn a_mounted_config_maps_swap_of_links_is_followed() {
    let mut site = Site::empty();
    let (a, b) = (site.backend("a"), site.backend("b"));
    let dir = site.manifests();
    let publish = |version: &str, backend: &Backend| {
        fs::create_dir(dir.join(version)).unwrap();
        fs::write(
            dir.join(version).join("web.yaml"),
            documents(&Service::new("web", &[]).members(&[backend.address]).objects()),
        )
        .unwrap();
        symlink(version, dir.join("..data_tmp")).unwrap();
        fs::rename(dir.join("..data_tmp"), dir.join("..data")).unwrap();
    };
    publish("..one", &a);
    symlink("..data/web.yaml", dir.join("web.yaml")).unwrap();
    site.start();
    let web = site.address_of("web");
    publish("..two", &b);
    until_equal(|| who(web).unwrap(), "b");
    assert_eq!(site.status()["problems"], json!([]));
}
