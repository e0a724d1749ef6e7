//! Ingress and ingress-nginx's annotations from a folder, as clients and members see them.
//!
//! A request is written as `METHOD HOST/PATH`, and then each header after ` | `. Its outcome is the name of the member
//! that answered with 200, or else the status and any Location.

mod access;
mod backends;
mod balancing;
mod client;
mod conformance;
mod cors;
mod coverage;
mod external_auth;
mod identity;
mod limits;
mod refusals;
mod retries;
mod routing;
mod settings;
mod tls;

use std::net::{IpAddr, SocketAddr};

use loadline_lab::gateway::{Edit, service};
use loadline_lab::ingress::{CLASS, EditIngress, Keys, PREFIX, class, config_map, ingress, opaque_secret};
use loadline_lab::recorder::{Recorder, Script};
use loadline_lab::wait::until;
use serde_json::Value;

use self::client::Client;
use crate::site::Site;

/// The password of every user, and its hash by bcrypt at the lowest cost.
const PASSWORD: &str = "sesame";
const BCRYPT: &str = "$2y$04$abcdefghijklmnopqrstuuinwY/tkBVrn3xrxQI/TgnMHhkvl85RW";
/// These annotations ask for the password of a user in [`users`].
const BASIC_AUTH: Keys<'static> = &[("auth-type", "basic"), ("auth-secret", "users")];

/// The Secret `users`, which has the user `ann`.
fn users() -> Value {
    opaque_secret("users", &[("auth", &format!("ann:{BCRYPT}\n"))])
}

/// The Ingress `name`, which sends all of the host `NAME.test` to `service`.
fn host_to(name: &str, service: &str, keys: Keys<'_>) -> Value {
    ingress(name, &format!("{name}.test"), &[(PREFIX, "/", service)]).annotated(keys)
}

/// The same for the Service `app`.
fn host(name: &str, keys: Keys<'_>) -> Value {
    host_to(name, "app", keys)
}

/// A class whose ConfigMap has these keys.
fn configured_class(name: &str, keys: Keys<'_>) -> [Value; 2] {
    let settings = format!("system/{name}");
    [class(name).with_key("nginx-config-map", &settings), config_map(&settings, keys)]
}

/// A site whose objects are all in one file, so that each edit takes effect in one step.
struct Edge {
    site: Site,
    objects: Vec<Value>,
    /// The member of the Service `app`.
    app: Recorder,
}

impl Edge {
    /// It has the usual class and the Service `app`.
    fn new() -> Self {
        let site = Site::empty();
        let app = Recorder::start("app", site.ip(250));
        let mut edge = Self { site, objects: vec![class(CLASS)], app };
        edge.service("app", &[edge.app.address]);
        edge
    }

    /// Each object replaces the one with its kind and name. A running Loadline sees it after [`save`](Self::save).
    fn add(&mut self, objects: impl IntoIterator<Item = Value>) {
        let id =
            |object: &Value| ["/kind", "/metadata/namespace", "/metadata/name"].map(|at| object.pointer(at).cloned());
        for object in objects {
            self.objects.retain(|other| id(other) != id(&object));
            self.objects.push(object);
        }
    }

    /// The Service has no probes, so only a request finds out that a member is dead.
    fn service(&mut self, name: &str, members: &[SocketAddr]) {
        let mut objects = service(name, members);
        objects[0] = objects[0].take().with_key("probe", "none");
        self.add(objects);
    }

    fn member_ip(&self) -> IpAddr {
        self.site.ip(250)
    }

    /// Starts a member, and gives it a Service of the same name.
    fn member(&mut self, name: &str) -> Recorder {
        self.scripted_member(name, |_, _| "200 OK")
    }

    fn scripted_member(&mut self, name: &str, script: Script) -> Recorder {
        let member = Recorder::start_scripted(name, self.member_ip(), script);
        self.service(name, &[member.address]);
        member
    }

    /// Starts members that are named `pod0` and so on.
    fn pods(&self, count: usize) -> Vec<SocketAddr> {
        (0..count).map(|index| Recorder::start(&format!("pod{index}"), self.member_ip()).address).collect()
    }

    /// The source address of a [`Client`], unless it is given another.
    fn client_ip(&self) -> IpAddr {
        self.site.ip(200)
    }

    fn stranger_ip(&self) -> IpAddr {
        self.site.ip(201)
    }

    fn save(&self) {
        self.site.put("ingress", &self.objects);
    }

    /// Starts Loadline, and returns a client of the usual class.
    #[track_caller]
    fn start(&mut self) -> Client {
        self.save();
        self.site.start();
        self.client_of(CLASS)
    }

    /// Null if the class has none.
    fn balancer(&self, class: &str) -> Value {
        let status = self.site.status();
        let mut balancers = status["balancers"].as_array().into_iter().flatten();
        balancers.find(|balancer| balancer["name"] == class).cloned().unwrap_or_default()
    }

    #[track_caller]
    fn client_of(&self, class: &str) -> Client {
        let what = format!("a ready balancer for the class {class}");
        let balancer = until(&what, || self.balancer(class), |balancer| balancer["ready"] == true);
        Client::new(self.client_ip(), balancer["addresses"][0].as_str().unwrap().parse().unwrap())
    }
}
