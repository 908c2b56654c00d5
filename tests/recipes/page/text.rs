use super::http::{Api, Created, send, sort};

#[idem::idempotent(classify = sort)]
pub async fn text_on_dispatch(
    #[idem(skip)] gateway: &Api,
    #[idem(key)] order: &str,
    to: &str,
    #[idem(ignore)] text: &str,
) -> anyhow::Result<String> {
    let message = serde_json::json!({"to": to, "text": format!("{order}: {text}")});
    let request = gateway.client.post(format!("{}/texts", gateway.url));
    Ok(send::<Created>(request.json(&message)).await?.id)
}
