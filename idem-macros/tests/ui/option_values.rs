use idem::idempotent;

#[idempotent(wait = "soon")]
fn not_a_duration() -> Result<(), String> {
    Ok(())
}

#[idempotent(wait = 30)]
fn no_unit() -> Result<(), String> {
    Ok(())
}

#[idempotent(timeout = "0s")]
fn zero() -> Result<(), String> {
    Ok(())
}

#[idempotent(once)]
fn no_value() -> Result<(), String> {
    Ok(())
}

#[idempotent(replan = "wait")]
fn no_such_choice() -> Result<(), String> {
    Ok(())
}

#[idempotent(resumable = true)]
fn flag_with_a_value() -> Result<(), String> {
    Ok(())
}

#[idempotent(classify = "sort")]
fn quoted_function() -> Result<(), String> {
    Ok(())
}

#[idempotent(name = 7)]
fn number_for_a_name() -> Result<(), String> {
    Ok(())
}

#[idempotent(wait = "1s" resumable)]
fn no_comma() -> Result<(), String> {
    Ok(())
}

fn main() {}
