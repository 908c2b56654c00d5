use idem::{Class, Run, Verdict, idempotent};

fn sort(_: &u8) -> Class {
    Class::Failed
}

async fn find(_: &Run) -> Result<Verdict<u64>, String> {
    Ok(Verdict::DidNot)
}

#[idempotent(classify = sort)]
fn classifies_another_error() -> Result<u64, String> {
    Ok(1)
}

#[idempotent(verify = find)]
fn async_verify_on_a_sync_tool() -> Result<u64, String> {
    Ok(1)
}

#[idempotent(verify = find)]
async fn verify_lacks_the_client(#[idem(skip)] _client: &str) -> Result<u64, String> {
    Ok(1)
}

fn main() {}
