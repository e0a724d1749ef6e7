//! Tells a member who the client is, and how it has connected.

use loadline_model::{Forwarded, ForwardedFor};

use super::Context;
use crate::Fields;

const FORWARDED_FOR: &str = "x-forwarded-for";

pub(super) fn on_request<'a>(forwarded: Forwarded, fields: &mut Fields<'a>, context: &Context<'a>) {
    match forwarded.client {
        ForwardedFor::Append => {
            fields.append(FORWARDED_FOR, context.client.address.as_bytes());
            fields.join(FORWARDED_FOR, b", ");
        }
        ForwardedFor::Preserve => {}
        ForwardedFor::Remove => fields.remove(FORWARDED_FOR),
    }
    if forwarded.proto {
        fields.set("x-forwarded-proto", context.scheme().as_bytes());
    }
    if forwarded.port {
        fields.set("x-forwarded-port", context.port().to_string().into_bytes());
    }
}
