//! How often an effect is duplicated, swallowed or left undone, and what holds cost.

use std::ops::Range;

use idem_simulation::{Errors, Fault, Host, Model, Protection, Trial, Weather, measure};

const PROTECTIONS: [(Protection, &str); 8] = [
    (Protection::None, "no protection"),
    (Protection::RequestHash, "a hash of the request"),
    (Protection::CallCounter, "a counter of all calls"),
    (Protection::NothingDeclared, "idem, nothing declared"),
    (Protection::Verify, "idem, `verify`"),
    (Protection::ProviderKey, "idem, a provider key"),
    (Protection::MemoIgnored, "idem, `ignore` on the memo"),
    (Protection::BusinessKey, "idem, `key` on an order id as well"),
];

pub fn print(seeds: Range<u64>) {
    println!("The agent is scripted, and these rates are assumed, not measured:\n");
    for fault in Fault::ALL.iter().filter(|fault| fault.assumed_chance() > 0.0) {
        let percent = 100.0 * fault.assumed_chance();
        println!("{percent:>5.1}%  {}, per {}", fault.name(), fault.occasion());
    }
    println!("\nPer 1,000 intended effects, over the same {} episodes:", seeds.clone().count());
    let row = |name: &str, trial| {
        let mut total = Errors::default();
        seeds.clone().for_each(|seed| total += measure(seed, trial));
        let rates = [total.duplicated, total.swallowed, total.undone, total.holds]
            .map(|count| format!("{:>11.2}", 1000.0 * count as f64 / total.intended as f64));
        println!("{name:<40}{}", rates.concat());
    };
    let proxy = Trial { host: Host::McpWithoutTurn, ..Trial::PLAIN };
    for (model, title) in [(Model::Heeding, "heeds"), (Model::Heedless, "ignores")] {
        heading(&format!("A model that {title} notices"));
        for (protection, name) in PROTECTIONS {
            row(name, Trial { protection, model, ..Trial::PLAIN });
        }
        row("the MCP proxy, with no options", Trial { model, ..proxy });
    }
    heading("Every crash retried under a new turn id");
    let new_turns = Trial { weather: Weather::NewTurns, ..Trial::PLAIN };
    for (protection, name) in PROTECTIONS {
        row(name, Trial { protection, ..new_turns });
    }
    row("idem, nothing declared, with stamps", Trial { host: Host::Stamps, ..new_turns });
    heading("Nothing declared, and notices heeded");
    for host in Host::ALL {
        row(host.name(), Trial { host, ..Trial::PLAIN });
    }
}

fn heading(title: &str) {
    println!("\n{title:<40} duplicated  swallowed     undone      holds");
}
