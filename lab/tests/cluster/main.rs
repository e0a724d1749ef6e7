//! Loadline, installed by its chart on a real cluster with real kubelets. `lab/run` starts both.

mod control;
mod failover;
mod install;
mod upstream;
