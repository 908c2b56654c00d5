//! How a call finds its ledger and its step: across tasks and threads, with a runtime or none.

use std::time::Duration;

use idem::{Error, Key, Ledger, Outcome, Run, Step, idempotent};

use crate::support::*;

on_every_store!(
    a_call_with_no_ledger_does_not_run,
    a_step_keyed_call_with_no_turn_does_not_run,
    there_is_no_current_call_outside_a_tool,
    a_scope_does_not_follow_a_spawn,
    scoped_calls_can_be_spawned,
    the_builder_with_verify_can_be_spawned,
    blocking_forms_need_no_runtime,
    blocking_forms_work_inside_a_task,
    blocking_forms_work_on_a_runtimes_only_thread,
);

across_processes!(calls_outside_any_scope_use_the_default_ledger with script);

async fn a_call_with_no_ledger_does_not_run(world: World) -> Result<()> {
    let error = refusal(refund(&world.api, "O7", 400).await);
    assert_matches!(error, Error::NoLedger);
    assert_mentions(error, &["idem::init"]);
    assert_eq!(world.api.count(), 0);
    Ok(())
}

async fn a_step_keyed_call_with_no_turn_does_not_run(world: World) -> Result<()> {
    let error = refusal(world.worker().scope(charge(&world.api, 40)).await);
    assert_matches!(error, Error::NoTurn(tool) if tool == "charge");
    assert_mentions(error, &["ledger.turn(", "#[idem(key)]"]);
    assert_eq!(world.api.count(), 0);
    Ok(())
}

async fn there_is_no_current_call_outside_a_tool(world: World) -> Result<()> {
    let error = world.worker().step().scope(async { idem::current() }).await.unwrap_err();
    assert_mentions(error, &["outside a guarded tool"]);
    Ok(())
}

/// The default is set once for a whole process, so only a child sets it.
async fn script(process: Process) -> Result<()> {
    idem::init(process.open(options())?)?;
    assert_matches!(idem::init(idem::open("memory:")?), Err(Error::Invalid(_)));
    process.say(refund(&process.api, "O7", 400).await?);
    Ok(())
}

async fn calls_outside_any_scope_use_the_default_ledger(world: World) -> Result<()> {
    for _ in 0..2 {
        assert_eq!(world.spawn(()).report::<usize>().await, 1);
    }
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_scope_does_not_follow_a_spawn(world: World) -> Result<()> {
    let api = world.api.clone();
    let spawn_inside = async { tokio::spawn(async move { charge(&api, 40).await }).await };
    let error = refusal(world.worker().step().scope(spawn_inside).await?);
    assert_matches!(error, Error::NoTurn(_));
    assert_mentions(error, &["spawned task"]);
    assert_eq!(world.api.count(), 0);
    Ok(())
}

async fn scoped_calls_can_be_spawned(world: World) -> Result<()> {
    let worker = world.worker();
    let send = |key: &Key| {
        let api = world.api.clone();
        idem::run(key.clone(), async move || api.perform("send").await)
    };
    let (in_step, in_ledger) = (Key::step("send", "hello")?, Key::business("send", "user-7")?);

    assert_eq!(tokio::spawn(worker.step().scope(send(&in_step))).await??, 1);
    assert_eq!(tokio::spawn(worker.step().call("call_1", send(&in_step))).await??, 1);
    assert_eq!(tokio::spawn(worker.scope(send(&in_ledger))).await??, 2);
    assert_eq!(tokio::spawn(idem::again("resend", worker.scope(send(&in_ledger)))).await??, 3);
    let borrowing = worker.start(async |api| {
        let text = String::from("bye");
        let (api, text) = (&api, text.as_str());
        idem::run(Key::business("send_text", text)?, async || api.perform(text).await).await
    });
    assert_eq!((borrowing.await??, world.api.count()), (4, 4));
    Ok(())
}

/// Its closures borrow, which is where a future tends to stop being `Send`.
async fn book_van(ledger: &Ledger, api: &Service, van: &str) -> ToolResult<(usize, bool)> {
    let booked = ledger
        .call(Key::business("book_van", van)?)
        .verify(async |first: &Run| Ok(api.look_up(&first.provider_key())))
        .classify(|_| idem::Class::Unknown)
        .run(async || api.perform_with_key(van, idem::current()?.provider_key()).await)
        .await?;
    Ok((booked.value, booked.replayed))
}

async fn the_builder_with_verify_can_be_spawned(world: World) -> Result<()> {
    let book = || {
        let (worker, api) = (world.worker(), world.api.clone());
        tokio::spawn(async move { book_van(&worker, &api, "V1").await })
    };
    world.api.lose_next_reply();
    assert_matches!(book().await?, Err(ToolError::LostReply));
    assert_eq!((book().await??, book().await??), ((1, true), (1, true)));
    assert_eq!((world.api.lookups(), world.api.count()), (1, 1));
    Ok(())
}

#[idempotent]
fn stamp(#[idem(skip)] api: &Service, form: u32) -> ToolResult {
    api.perform_blocking(format!("stamp {form}"))
}

fn use_every_blocking_form(step: &Step, api: &Service) -> Result<()> {
    let (ledger, key) = (step.turn().ledger(), Key::business("file", "F1")?);
    assert_eq!(step.scope_blocking(|| stamp(api, 9))?, 1);
    // More calls than tokio lets a task make before it must yield.
    for _ in 0..200 {
        assert_eq!(step.call_blocking("call_1", || stamp(api, 9))?, 1);
    }
    assert_eq!(outcomes(step)[..2], [Outcome::Ran, Outcome::Replayed]);

    let file = || idem::blocking::run(key.clone(), || api.perform_blocking("file"));
    assert_eq!((ledger.scope_blocking(file)?, ledger.scope_blocking(file)?), (2, 2));
    assert_eq!(ledger.scope_blocking(|| idem::blocking::again("refile", file))?, 3);

    let book = || {
        let key = Key::business("book", "B1")?;
        ledger
            .call(key)
            .verify_blocking(|first| Ok(api.look_up(&first.provider_key())))
            .settle(Duration::from_millis(5))
            .run_blocking(|| {
                idem::blocking::block_on(
                    api.perform_with_key("book", idem::current()?.provider_key()),
                )
            })
    };
    // The retry has to sleep out `settle`, with no timer of the caller's to do it on.
    api.land_next_late();
    assert_matches!(book(), Err(ToolError::TimedOut));
    assert!(book()?.replayed);
    ledger.flush_blocking();
    assert_eq!(api.effects(), ["stamp 9", "file", "file", "book"]);
    Ok(())
}

async fn on_a_bare_thread(body: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    let thread = std::thread::spawn(body);
    until(async || thread.is_finished()).await;
    thread.join().expect("the thread panicked")
}

async fn blocking_forms_need_no_runtime(world: World) -> Result<()> {
    on_a_bare_thread(move || {
        assert!(tokio::runtime::Handle::try_current().is_err());
        use_every_blocking_form(&world.worker().step(), &world.api)
    })
    .await
}

async fn blocking_forms_work_inside_a_task(world: World) -> Result<()> {
    tokio::spawn(async move { use_every_blocking_form(&world.worker().step(), &world.api) }).await?
}

async fn blocking_forms_work_on_a_runtimes_only_thread(world: World) -> Result<()> {
    on_a_bare_thread(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        runtime.block_on(async { use_every_blocking_form(&world.worker().step(), &world.api) })
    })
    .await
}
