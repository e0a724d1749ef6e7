use loadline_model::ObjectRef;

/// An input that a decision was made from, besides the balancer's own Service and record.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    /// A Service with its slices.
    Service(ObjectRef),
    Nodes,
    Secret(ObjectRef),
    /// Any Secret of a namespace, since any could take an ID.
    Secrets(String),
    Kept(String),
}
