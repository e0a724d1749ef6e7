//! What `doctor` needs to know of a cluster. It only reads.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1 as core;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use loadline_model::{AddressPool, Change, Node};
use loadline_objects::{Kind, kinds};

use super::Connection;
use super::api::{api_at, api_in};
use super::gateway::discover;
use super::request::{RequestError, request};
use super::seen::Seen;

/// Parts of the names of other balancers' images.
const OTHER_BALANCER_IMAGES: [&str; 6] = ["metallb", "kube-vip", "purelb", "openelb", "loxilb", "klipper-lb"];

#[derive(Debug, Default)]
pub struct Survey {
    /// The major and minor version of Kubernetes.
    pub version: (u32, u32),
    pub nodes: BTreeMap<String, Node>,
    pub pools: BTreeMap<String, AddressPool>,
    /// kube-proxy's mode, from the ConfigMap that kubeadm and most installers make.
    pub proxy_mode: Option<String>,
    /// The DaemonSets of other balancers.
    pub rivals: BTreeSet<String>,
    /// Services with no class, for which another controller has published an address.
    pub served_by_others: BTreeSet<String>,
}

/// What a cluster has of Gateway API.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct GatewaySurvey {
    /// Each kind that the cluster serves, with the `apiVersion` that Loadline would watch.
    pub served: BTreeMap<Kind, &'static str>,
    /// The `controllerName` of each GatewayClass.
    pub classes: BTreeMap<String, String>,
}

impl Connection {
    pub async fn survey_gateways(&self) -> Result<GatewaySurvey, RequestError> {
        let mut survey = GatewaySurvey { served: discover(&self.client).await?, ..GatewaySurvey::default() };
        if let Some(version) = survey.served.get(&Kind::GatewayClass) {
            let classes = api_at(&self.client, Kind::GatewayClass, version, "");
            for class in request(classes.list(&ListParams::default())).await? {
                let controller = class.data["spec"]["controllerName"].as_str().unwrap_or_default();
                survey.classes.insert(class.name_any(), controller.into());
            }
        }
        Ok(survey)
    }

    pub async fn survey(&self) -> Result<Survey, RequestError> {
        let (client, all) = (&self.client, ListParams::default());
        let version = request(client.apiserver_version()).await?;
        let number =
            |text: &str| text.trim_end_matches(|character: char| !character.is_ascii_digit()).parse().unwrap_or(0);
        let mut survey = Survey { version: (number(&version.major), number(&version.minor)), ..Survey::default() };
        let nodes = request(Api::<core::Node>::all(client.clone()).list(&all)).await?;
        survey.nodes.extend(nodes.into_iter().map(|node| (node.name_any(), kinds::node::convert(node))));
        let pools = match request(api_in(client, Kind::AddressPool, "").list(&all)).await {
            Err(error) if error.code() == Some(404) => Vec::new(),
            pools => pools?.items,
        };
        for change in pools.into_iter().flat_map(|pool| Seen::decoded(pool, Kind::AddressPool).into_changes()) {
            if let Change::Pool(name, Some(pool)) = change {
                survey.pools.insert(name, pool);
            }
        }

        let maps = Api::<core::ConfigMap>::namespaced(client.clone(), "kube-system");
        let texts = request(maps.get_opt("kube-proxy")).await?.and_then(|map| map.data).unwrap_or_default();
        let mode = texts.values().flat_map(|text| text.lines()).find_map(|line| line.strip_prefix("mode:"));
        survey.proxy_mode = mode.map(|mode| mode.trim().trim_matches(['"', '\'']).into());
        for set in request(Api::<DaemonSet>::all(client.clone()).list(&all)).await? {
            let containers = set.spec.iter().flat_map(|spec| &spec.template.spec).flat_map(|pod| &pod.containers);
            if containers
                .flat_map(|container| &container.image)
                .any(|image| OTHER_BALANCER_IMAGES.iter().any(|rival| image.contains(rival)))
            {
                survey.rivals.insert(format!("{}/{}", set.namespace().unwrap_or_default(), set.name_any()));
            }
        }
        for object in request(Api::<core::Service>::all(client.clone()).list(&all)).await? {
            let name = format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any());
            let is_served = |service: loadline_model::Service| {
                service.class.is_none()
                    && !service.status.ingress.is_empty()
                    && !service.has_own_finalizer()
                    && !service.is_mirrored()
            };
            survey.served_by_others.extend(kinds::service::convert(object).is_ok_and(is_served).then_some(name));
        }
        Ok(survey)
    }
}
