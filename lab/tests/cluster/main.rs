//! Loadline, installed by its chart on a real cluster with real kubelets. `lab/run` starts both.

mod acme;
mod certificates;
mod control;
mod direct;
mod failover;
mod fleet;
mod gateway;
mod http;
mod ingress;
mod install;
mod ledger;
mod maintenance;
mod moving;
mod operating;
mod released;
mod rollouts;
mod sharing;
mod soak;
mod staying_up;
mod upstream;
mod watching;
mod zones;
