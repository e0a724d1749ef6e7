//! Gets what the admin port shows from the node loop. Each question is about a few balancers, so that none keeps the
//! loop from a change for long.

use std::sync::Arc;

use loadline_model::{ObjectRef, Owner};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::view::{Health, StatusView};
use crate::run::{Node, SourceState};

/// The loop takes about a millisecond for this many.
const BALANCERS_A_QUESTION: usize = 100;

pub type Question = Box<dyn FnOnce(&mut Node, &SourceState) + Send>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Subject {
    Everything,
    One(ObjectRef),
}

/// What a balancer's view has, besides its listeners and their counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Nothing,
    /// The names of its members and routes, for a search.
    Keywords,
    /// The counts of each rule and backend.
    Series,
    /// Its members and its rules.
    Members,
    /// Those, and its settings and its routes' reports.
    Everything,
}

/// This machine's verdict on a balancer, or on a route's part in one.
pub struct Judged {
    pub owner: Owner,
    pub health: Health,
    pub holders: Holders,
    /// The balancer that a route has this part in.
    pub balancer: Option<Arc<Owner>>,
}

/// The other machines that have a balancer's clients, and so the say on its health. It is empty if this machine holds
/// one of its addresses, or if none does.
pub type Holders = Arc<[String]>;

/// What this machine knows by itself.
pub struct Local {
    pub status: StatusView,
    pub routes: Vec<Judged>,
}

/// The node loop has ended.
pub struct Gone;

#[derive(Clone)]
pub struct Asker(pub mpsc::Sender<Question>);

impl Asker {
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Node, &SourceState) -> T + Send + 'static,
    ) -> Result<T, Gone> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send(Box::new(|node, source| drop(answer.send(question(node, source))))).await;
        answered.await.map_err(|_| Gone)
    }

    /// A status that lists no balancer.
    pub async fn machine(&self) -> Result<StatusView, Gone> {
        self.ask(|node, source| node.machine_view(source)).await
    }

    pub async fn local(&self, subject: Subject, detail: Detail) -> Result<Local, Gone> {
        let owners = self.owners(subject.clone()).await?;
        let (listed, takes_routes) =
            (owners.clone(), |owner: &Owner| matches!(owner, Owner::Gateway(_) | Owner::IngressClass(_)));
        let has_routes = matches!(subject, Subject::Everything) || owners.iter().any(takes_routes);
        let mut status = self.ask(move |node, source| node.overview(&subject, &listed, source)).await?;
        let routes = if has_routes { self.routes().await? } else { Vec::new() };
        status.balancers =
            self.in_parts(owners, move |node, part, source| node.balancer_views(part, detail, source)).await?;
        Ok(Local { status, routes })
    }

    /// The verdict on every balancer and route. `None` while the machine's inputs are incomplete.
    pub async fn verdicts(&self) -> Result<Option<Vec<Judged>>, Gone> {
        if !self.ask(|node, _| node.is_plan_complete && node.is_ready).await? {
            return Ok(None);
        }
        let owners = self.owners(Subject::Everything).await?;
        let mut verdicts = self.routes().await?;
        verdicts.extend(self.in_parts(owners, Node::judge_balancers).await?);
        Ok(Some(verdicts))
    }

    async fn owners(&self, subject: Subject) -> Result<Vec<Owner>, Gone> {
        self.ask(move |node, source| node.owners(&subject, source)).await
    }

    async fn routes(&self) -> Result<Vec<Judged>, Gone> {
        self.ask(|node, source| node.judge_routes(source)).await
    }

    async fn in_parts<T: Send + 'static>(
        &self,
        owners: Vec<Owner>,
        question: impl Fn(&mut Node, Vec<Owner>, &SourceState) -> Vec<T> + Copy + Send + 'static,
    ) -> Result<Vec<T>, Gone> {
        let (mut answers, mut owners) = (Vec::with_capacity(owners.len()), owners.into_iter());
        while owners.len() > 0 {
            let part = owners.by_ref().take(BALANCERS_A_QUESTION).collect();
            answers.extend(self.ask(move |node, source| question(node, part, source)).await?);
        }
        Ok(answers)
    }
}
