//! An exploration takes any store.

use super::passes::a_verified_charge;
use crate::support::{Result, World};

on_every_store!(a_verified_charge_survives_each_fault_at_each_point);

async fn a_verified_charge_survives_each_fault_at_each_point(world: World) -> Result<()> {
    let runs = world.on_new_stores().explore_blocking(a_verified_charge);
    assert_eq!(runs, idem::testing::explore_blocking(a_verified_charge));
    Ok(())
}
