use super::http::{Api, Created, send, sort};

#[idem::idempotent(classify = sort, provider_dedupes = "24h")]
pub async fn send_receipt(
    #[idem(skip)] resend: &Api,
    #[idem(key)] order: &str,
    to: &str,
    #[idem(ignore)] text: &str,
) -> anyhow::Result<String> {
    let mail =
        serde_json::json!({"from": "shop@example.com", "to": to, "subject": order, "text": text});
    let request = resend.client.post(format!("{}/emails", resend.url)).json(&mail);
    let key = idem::current()?.provider_key();
    Ok(send::<Created>(request.header("Idempotency-Key", key)).await?.id)
}
