//! A GatewayClass's status, and the warning for a class that the files lack.

use loadline_model::gateway::{CONTROLLER, ClassSpec, DEFAULT_CLASS, GatewaySpec};
use loadline_model::{Diagnostic, Report, Spec, quoted};

use crate::gateway::Fault;
use crate::gateway::fault::unless;
use crate::options::Site;
use crate::world::{Link, View};

/// Gateway API's names for the features that Loadline has, sorted. The conformance suite chooses its tests by these.
const FEATURES: &[&str] = &[
    "BackendTLSPolicy",
    "BackendTLSPolicySANValidation",
    "GRPCRoute",
    "GRPCRouteNamedRouteRule",
    "GRPCRouteRequestHeaderModifier",
    "Gateway",
    "GatewayAddressEmpty",
    "GatewayBackendClientCertificate",
    "GatewayFrontendClientCertificateValidation",
    "GatewayFrontendClientCertificateValidationInsecureFallback",
    "GatewayHTTPListenerIsolation",
    "GatewayHTTPSListenerDetectMisdirectedRequests",
    "GatewayInfrastructure",
    "GatewayPort8080",
    "GatewayRouteHostnameIntersectionPrecedence",
    "GatewayStaticAddresses",
    "HTTPRoute",
    "HTTPRoute303RedirectStatusCode",
    "HTTPRoute307RedirectStatusCode",
    "HTTPRoute308RedirectStatusCode",
    "HTTPRouteBackendProtocolH2C",
    "HTTPRouteBackendProtocolWebSocket",
    "HTTPRouteBackendRequestHeaderModification",
    "HTTPRouteBackendTimeout",
    "HTTPRouteBackendURLRewrite",
    "HTTPRouteCORS",
    "HTTPRouteDestinationPortMatching",
    "HTTPRouteHostRewrite",
    "HTTPRouteMethodMatching",
    "HTTPRouteNamedRouteRule",
    "HTTPRouteParentRefPort",
    "HTTPRoutePathRedirect",
    "HTTPRoutePathRewrite",
    "HTTPRoutePortRedirect",
    "HTTPRouteQueryParamMatching",
    "HTTPRouteRequestMirror",
    "HTTPRouteRequestMultipleMirrors",
    "HTTPRouteRequestPercentageMirror",
    "HTTPRouteRequestTimeout",
    "HTTPRouteResponseHeaderModification",
    "HTTPRouteRetryCodes",
    "HTTPRouteRetryConnectionError",
    "HTTPRouteSchemeRedirect",
    "ListenerSet",
    "ReferenceGrant",
    "TCPRoute",
    "TLSRoute",
    "TLSRouteModeMixed",
    "TLSRouteModeTerminate",
    "UDPRoute",
];

pub(super) fn report(spec: &ClassSpec) -> Option<Report> {
    let problem = "is set, but Loadline takes no parameters; use annotations on each Gateway";
    let fault = spec.parameters_ref.as_ref().map(|_| Fault::at("InvalidParameters", "spec.parametersRef", problem));
    let mut report = Report::default();
    report.conditions = vec![unless("Accepted", &fault)];
    report.features = FEATURES;
    report.diagnostics = fault.iter().map(Fault::diagnostic).collect();
    (spec.controller_name == CONTROLLER).then_some(report)
}

/// The warning for a Gateway whose class no file has. On a cluster, that class may be any controller's.
pub(super) fn not_found(view: &View<'_>, gateway: &GatewaySpec) -> Option<Diagnostic> {
    let (options, wanted) = (view.options(), &gateway.gateway_class_name);
    if options.site != Site::Folder || options.assume_ids || wanted == DEFAULT_CLASS {
        return None;
    }
    let classes = || view.linked(&Link::Classes);
    if classes().any(|(id, _)| id.name.name == *wanted) {
        return None;
    }
    let ours =
        classes().filter(|(_, class)| matches!(&class.spec, Spec::Class(spec) if spec.controller_name == CONTROLLER));
    let names = ours.map(|(id, _)| id.name.name.as_str()).chain([DEFAULT_CLASS]);
    let nearest = names.min_by_key(|name| strsim::osa_distance(name, wanted))?;
    let field = "spec.gatewayClassName";
    let message = format!(
        "{field} is {}, but no file has that GatewayClass; add it, or write {nearest}, the nearest of Loadline's",
        quoted(wanted)
    );
    Some(Diagnostic::warning("class_not_found", field, message))
}
