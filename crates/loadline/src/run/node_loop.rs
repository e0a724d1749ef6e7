//! The control loop of one machine. It takes inputs from a source, lets the planner decide, and brings the data plane
//! in step.

use anyhow::Result;
use tokio::net::UnixStream;

use super::faults;
use super::node::{Node, Wake};
use super::source::{Ending, Source};
use crate::admin::verdicts::News;

pub struct NodeLoop<S> {
    pub source: S,
    pub node: Node,
}

impl<S: Source> NodeLoop<S> {
    pub async fn run(mut self) -> Result<()> {
        self.advance().await?;
        while !self.source.is_uninstalled() {
            match self.next_wake().await? {
                Wake::Inputs => {}
                Wake::Tick => self.tick()?,
                Wake::Asked(question) => {
                    question(&mut self.node, self.source.state());
                    continue;
                }
                Wake::Judged(news) => news.into_iter().for_each(|news| self.publish(news)),
                Wake::Successor(mut successor) => {
                    self.source.yield_orders();
                    if self.node.hand_over(&mut successor, self.source.state()).await {
                        return self.retire(successor).await;
                    }
                }
                Wake::Stop => break,
            }
            self.advance().await?;
        }
        self.stop().await
    }

    async fn next_wake(&mut self) -> Result<Wake> {
        tokio::select! {
            update = self.source.next() => {
                let peers = self.source.apply(update?, &mut self.node.planner);
                self.node.data_plane.announcer.tell_deleted(self.source.take_deleted_pods());
                peers.into_iter().for_each(|peers| self.node.set_peers(peers));
                Ok(Wake::Inputs)
            }
            wake = self.node.next_wake() => wake,
        }
    }

    /// Lets the source store what the planner decides, and then serves the result.
    async fn advance(&mut self) -> Result<()> {
        let is_first_plan = !self.node.is_plan_complete;
        if is_first_plan && !(self.source.is_synced() && self.node.update_lookups()) {
            return self.serve_stored_plan().await;
        }
        self.source.commit(&mut self.node.planner);
        let mut plan = self.node.plan_update();
        self.source.store_plan(&mut plan, &self.node.planner);
        self.node.prepare_moves(&plan);
        self.node.data_plane.serve(plan);
        if is_first_plan {
            self.node.take_over().await?;
            self.node.plan_is_complete();
            tracing::info!("serving {}", self.source.name());
        }
        self.source.report(&mut self.node.planner);
        Ok(())
    }

    /// Serves the last process's plan, if the source is away or slow at the start.
    async fn serve_stored_plan(&mut self) -> Result<()> {
        if !self.node.is_ready
            && let Some((peers, plan)) = self.source.stored_plan()
        {
            self.node.set_peers(peers);
            self.node.data_plane.serve(plan);
            self.node.take_over().await?;
            self.node.data_plane.kernel_path.plan_is_complete();
            self.node.is_ready = true;
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<()> {
        // Before the first plan there may be no Node or Service to put an Event on.
        if self.node.is_ready {
            // If this fails, so does the next write into the folder, which reports it.
            let _ = self.source.restore_state(&mut self.node);
            for (service, event) in self.node.new_fault_events() {
                faults::log(service.as_ref(), &event);
                self.source.publish(service.as_ref(), event);
            }
        }
        self.source.tick(&mut self.node)
    }

    fn publish(&mut self, news: News) {
        if let News::Event(owner, event, _) = &news {
            faults::log_health(owner, event);
        }
        self.source.publish_health(news, &mut self.node.planner);
    }

    /// Ends this process after `successor` has taken over.
    async fn retire(mut self, successor: UnixStream) -> Result<()> {
        let pod = self.source.own_pod();
        self.source.leave(Ending::HandedOver, self.node.linger(successor, pod)).await
    }

    /// Ends this process with no successor.
    async fn stop(mut self) -> Result<()> {
        let is_uninstalled = self.source.is_uninstalled();
        self.source.yield_orders();
        if self.node.is_ready
            && let Err(error) = self.source.restore_state(&mut self.node)
        {
            tracing::error!("cannot write the state folder anew, so the next start may change addresses: {error:#}");
        }
        let mut stopped = Ok(());
        self.source.leave(Ending::Stopped, async { stopped = self.node.stop(is_uninstalled).await }).await?;
        if is_uninstalled {
            tracing::info!("Loadline is being uninstalled, and has left nothing on this machine");
            self.node.idle().await;
        }
        stopped
    }
}
