//! A guarded call's way to its client, and to the read tool that verifies it.

use rmcp::RoleServer;
use rmcp::handler::server::tool::{ToolCallContext, ToolRoute};
use rmcp::model::{CallToolRequestParams, CustomNotification, CustomRequest};
use rmcp::service::RequestContext;
use serde_json::Value;
use serde_json::value::RawValue;

use super::route::answer;
use crate::guard::{Answer, Peers, offers_forms};

pub(super) struct Session<'a, S> {
    pub(super) service: &'a S,
    pub(super) request: RequestContext<RoleServer>,
    pub(super) reader: Option<&'a ToolRoute<S>>,
}

impl<S: Send + Sync + 'static> Peers for Session<'_, S> {
    async fn read(&self, tool: &str, arguments: Box<RawValue>) -> Answer {
        let Some((route, arguments)) = self.reader.zip(serde_json::from_str(arguments.get()).ok())
        else {
            return Answer::NotSent("the read tool cannot be called".to_owned());
        };
        let params = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        answer(
            &(route.call)(ToolCallContext::new(self.service, params, self.request.clone())).await,
        )
    }

    async fn elicit(&self, params: Value) -> Option<Value> {
        serde_json::to_value(self.request.client_capabilities()?).ok().filter(offers_forms)?;
        let request = CustomRequest::new("elicitation/create", Some(params));
        serde_json::to_value(self.request.peer.send_request(request.into()).await.ok()?).ok()
    }

    async fn progress(&self, params: Value) {
        let progress = CustomNotification::new("notifications/progress", Some(params));
        // A client that has gone needs none.
        let _ = self.request.peer.send_notification(progress.into()).await;
    }
}
