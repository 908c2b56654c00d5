//! Prints how often an effect is duplicated, swallowed or left undone, by protection and by host.

use std::ops::Range;

use idem_simulation::{Errors, Fault, Host, Model, Protection, measure, seeds};

const PROTECTIONS: [(Protection, &str); 6] = [
    (Protection::None, "no protection"),
    (Protection::RequestHash, "a hash of the request"),
    (Protection::CallCounter, "a counter of all calls"),
    (Protection::NothingDeclared, "idem, nothing declared"),
    (Protection::MemoIgnored, "idem, `ignore` on the memo"),
    (Protection::BusinessKey, "idem, `key` on an order id as well"),
];

fn main() {
    let seeds = seeds(0..5000);
    println!("The agent is scripted, and these rates are assumed, not measured:\n");
    for fault in Fault::ALL.iter().filter(|fault| fault.assumed_chance() > 0.0) {
        let percent = 100.0 * fault.assumed_chance();
        println!("{percent:>5.1}%  {}, per {}", fault.name(), fault.occasion());
    }
    println!("\nPer 1,000 intended effects, over the same {} episodes:", seeds.clone().count());
    for (model, title) in [(Model::Heeding, "heeds"), (Model::Heedless, "ignores")] {
        heading(&format!("A model that {title} notices"));
        for (protection, name) in PROTECTIONS {
            row(name, seeds.clone(), |seed| measure(seed, Host::Builder, protection, model));
        }
    }
    heading("Nothing declared, and notices heeded");
    for host in Host::ALL {
        let episode = |seed| measure(seed, host, Protection::NothingDeclared, Model::Heeding);
        row(host.name(), seeds.clone(), episode);
    }
}

fn heading(title: &str) {
    println!("\n{title:<36} duplicated  swallowed     undone");
}

fn row(name: &str, seeds: Range<u64>, episode: impl Fn(u64) -> Errors) {
    let mut total = Errors::default();
    seeds.for_each(|seed| total += episode(seed));
    let [duplicated, swallowed, undone] = [total.duplicated, total.swallowed, total.undone]
        .map(|count| 1000.0 * count as f64 / total.intended as f64);
    println!("{name:<36} {duplicated:>10.2} {swallowed:>10.2} {undone:>10.2}");
}
