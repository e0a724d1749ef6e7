//! What Loadline's tests and benchmark share: a backend, clients, a way to wait, and handles on the lab.

pub mod acme;
pub mod alerts;
pub mod backend;
pub mod browser;
pub mod client;
pub mod cluster;
pub mod gateway;
pub mod http2;
pub mod ingress;
pub mod kubelb;
pub mod load;
pub mod manifest;
pub mod migration;
pub mod netfilter;
pub mod pki;
pub mod process;
pub mod recorder;
pub mod rig;
pub mod routers;
pub mod scripted;
pub mod streams;
pub mod trial;
pub mod wait;
pub mod websocket;
