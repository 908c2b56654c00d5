//! Prints how often each way to guard a tool duplicates an effect, and how often it swallows one.

use idem_simulation::{Errors, Fault, Model, Protection, measure, seeds};

const PROTECTIONS: [(Protection, &str); 6] = [
    (Protection::None, "no protection"),
    (Protection::RequestHash, "a hash of the request"),
    (Protection::CallCounter, "a counter of all calls"),
    (Protection::NothingDeclared, "idem, nothing declared"),
    (Protection::MemoIgnored, "idem, `ignore` on the memo"),
    (Protection::BusinessKey, "idem, `key` on an order id as well"),
];

fn main() {
    let seeds = seeds(0..20_000);
    println!("The agent is scripted, and these rates are assumed, not measured:\n");
    for fault in Fault::ALL.iter().filter(|fault| fault.assumed_chance() > 0.0) {
        let percent = 100.0 * fault.assumed_chance();
        println!("{percent:>5.1}%  {}, per {}", fault.name(), fault.occasion());
    }
    println!("\nPer 1,000 intended effects, over the same {} episodes:", seeds.clone().count());
    for (model, title) in [(Model::Heeding, "heeds"), (Model::Heedless, "ignores")] {
        let title = format!("A model that {title} notices");
        println!("\n{title:<36} duplicated  swallowed  left undone");
        for (protection, name) in PROTECTIONS {
            let mut total = Errors::default();
            seeds.clone().for_each(|seed| total += measure(seed, protection, model));
            let [duplicated, swallowed, undone] = [total.duplicated, total.swallowed, total.undone]
                .map(|count| 1000.0 * count as f64 / total.intended as f64);
            println!("{name:<36} {duplicated:>10.2} {swallowed:>10.2} {undone:>12.2}");
        }
    }
}
