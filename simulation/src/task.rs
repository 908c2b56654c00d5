//! What the user wants.

use serde::{Deserialize, Serialize};

use crate::world::World;

const AMOUNTS: [u64; 3] = [1000, 2000, 3000];

/// What a call asks for. Without an order, a real repeat looks exactly like a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Charge {
    pub cents: u64,
    pub order: Option<u64>,
}

/// One to six charges, a model response at a time.
#[derive(Clone, Debug)]
pub struct Task {
    pub stages: Vec<Vec<Charge>>,
}

impl Task {
    /// The amounts are the same with orders and without. With `has_again`, some orders are wanted
    /// more than once.
    pub fn draw(world: &World, has_orders: bool, has_again: bool) -> Self {
        let (mut orders, mut last) = (1.., None);
        let mut charge = || {
            let cents = AMOUNTS[world.pick(0..3) as usize];
            let fresh = Charge { cents, order: orders.next().filter(|_| has_orders) };
            let repeat = last.filter(|_| has_again && world.pick(0..2) == 0);
            *last.insert(repeat.unwrap_or(fresh))
        };
        let stage =
            |_| (0..if has_again { 2 } else { world.pick(1..3) }).map(|_| charge()).collect();
        let task = Self { stages: (0..world.pick(1..4)).map(stage).collect() };
        if task.charges().any(|charge| task.is_repeated(charge)) {
            world.count("real repeat");
        }
        task
    }

    pub fn is_repeated(&self, charge: Charge) -> bool {
        self.wanted(charge, self.stages.len()) > 1
    }

    pub fn needs_again(&self, charge: Charge) -> bool {
        charge.order.is_some() && self.is_repeated(charge)
    }

    pub fn charges(&self) -> impl Iterator<Item = Charge> {
        self.stages.iter().flatten().copied()
    }

    /// How often the first `stages` ask for `charge`.
    pub fn wanted(&self, charge: Charge, stages: usize) -> usize {
        self.stages[..stages].iter().flatten().filter(|wanted| **wanted == charge).count()
    }
}
