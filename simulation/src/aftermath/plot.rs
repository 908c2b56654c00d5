//! What the user wants, how the tools are declared, and who clears doubt.

use crate::host::Host;
use crate::world::World;

pub const ROWS: [u8; 6] = [1, 2, 3, 4, 5, 6];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topic {
    Payments,
    Seats,
    Checkouts,
    Imports,
    Approvals,
    Deploys,
}

/// What a request asks of the provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Act {
    Pay,
    Book,
    Cancel,
    Import,
    Reserve,
    Charge,
    /// The last part of a checkout, and so what stands for the whole.
    Ship,
    Refund,
    Release,
}

/// One thing that the user asks for.
#[derive(Clone, Copy, Debug)]
pub struct Wish {
    pub act: Act,
    pub order: u64,
    /// How many such effects the order has once it is granted.
    pub nth: usize,
    /// It asks for what already holds, so it is due a replay.
    pub is_redundant: bool,
    /// An operator has first cancelled the booking by phone, and reopened its key.
    pub follows_reopening: bool,
    pub begins_turn: bool,
    /// How many requests the provider declines before it accepts one, and of which act.
    pub declines: (usize, Act),
}

/// How one version of the program declares its tools' arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Release {
    pub keys: &'static [&'static str],
    pub currency: Currency,
}

/// An argument that a deploy may add.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Currency {
    Absent,
    Defaulted,
    Plain,
}

#[derive(Debug)]
pub struct Plot {
    pub topic: Topic,
    pub host: Host,
    pub wishes: Vec<Wish>,
    pub old_release: Release,
    pub release: Release,
    pub verifies: bool,
    pub provider_dedupes: bool,
    pub has_precondition: bool,
    /// `book` also undoes `cancel`.
    pub is_undoing_mutual: bool,
    /// The provider declines, and the approver denies.
    pub has_refusals: bool,
    /// Every wish is for the same payment.
    pub has_repeats: bool,
    /// The model takes another card after a refusal.
    pub corrects: bool,
    /// It may take another while it waits for approval.
    pub is_fickle: bool,
    /// After this many refusals of one wish in a turn, it tells the user.
    pub patience: usize,
    pub has_webhooks: bool,
    /// The reconciler stands in for the operator, who then resolves nothing.
    pub reconciles: bool,
}

impl Topic {
    pub const ALL: [Self; 6] = [
        Self::Payments,
        Self::Seats,
        Self::Checkouts,
        Self::Imports,
        Self::Approvals,
        Self::Deploys,
    ];

    fn act(self) -> Act {
        match self {
            Self::Payments | Self::Approvals | Self::Deploys => Act::Pay,
            Self::Seats => Act::Book,
            Self::Checkouts => Act::Ship,
            Self::Imports => Act::Import,
        }
    }
}

impl Plot {
    pub fn draw(world: &World, topic: Topic, host: Host) -> Self {
        let one_in = |odds| world.pick(0..odds) == 0;
        let is_keyed = topic == Topic::Seats || one_in(2);
        let release = Release {
            keys: if is_keyed { &["order"] } else { &[] },
            currency: if has_defaults(host) { Currency::Defaulted } else { Currency::Absent },
        };
        let (old_release, release) = match topic {
            Topic::Deploys if host == Host::Macro => (Release::draw(world, host), release),
            Topic::Deploys => (Release::draw(world, host), Release::draw(world, host)),
            _ => (release, release),
        };
        let may_repeat = matches!(topic, Topic::Payments | Topic::Approvals) && !is_keyed;
        let has_repeats = may_repeat && one_in(4);
        let mut plot = Self {
            topic,
            host,
            wishes: Vec::new(),
            old_release,
            release,
            verifies: one_in(2),
            provider_dedupes: host != Host::Macro && one_in(3),
            has_precondition: topic.act() == Act::Pay && host != Host::Http && one_in(3),
            is_undoing_mutual: host != Host::Macro && one_in(3),
            has_refusals: !has_repeats && !one_in(if topic == Topic::Seats { 2 } else { 4 }),
            has_repeats,
            corrects: !matches!(topic, Topic::Seats | Topic::Imports) && one_in(2),
            is_fickle: topic == Topic::Approvals && is_keyed && one_in(2),
            patience: world.pick(1..4) as usize,
            has_webhooks: one_in(2),
            reconciles: one_in(2),
        };
        // A refusal is not remembered across a change of key, and a corrected key is a new one.
        plot.has_refusals &= !plot.changes_keys() && release.keys.len() < 2;
        plot.wishes = match topic {
            Topic::Seats => plot.draw_bookings(world),
            _ => (0..world.pick(1..4)).map(|number| plot.draw_order(world, number)).collect(),
        };
        plot
    }

    fn draw_order(&self, world: &World, number: u64) -> Wish {
        let act = self.topic.act();
        let declines = if self.has_refusals && !self.is_fickle { world.pick(0..4) } else { 0 };
        let declined = if act == Act::Ship && world.pick(0..3) == 0 { Act::Charge } else { act };
        let (order, earlier) = if self.has_repeats { (0, number) } else { (number, 0) };
        Wish {
            act,
            order,
            nth: 1 + earlier as usize,
            is_redundant: false,
            follows_reopening: false,
            begins_turn: world.pick(0..2) == 0,
            declines: (declines as usize, declined),
        }
    }

    fn draw_bookings(&self, world: &World) -> Vec<Wish> {
        let mut wishes: Vec<Wish> = Vec::new();
        for _ in 0..world.pick(3..8) {
            let (last, twist) = (wishes.last().map(|it| it.act), world.pick(0..6));
            let is_redundant = last.is_some() && twist == 0;
            let follows_reopening = last == Some(Act::Book) && twist == 1;
            let act = match last {
                Some(act) if is_redundant || follows_reopening => act,
                Some(Act::Book) => Act::Cancel,
                _ => Act::Book,
            };
            let earlier = wishes.iter().filter(|it| it.act == act && !it.is_redundant).count();
            let is_declined = self.has_refusals && !is_redundant && world.pick(0..3) == 0;
            wishes.push(Wish {
                act,
                order: 0,
                nth: earlier + usize::from(!is_redundant),
                is_redundant,
                follows_reopening,
                begins_turn: follows_reopening || world.pick(0..2) == 0,
                declines: (usize::from(is_declined), act),
            });
        }
        wishes
    }

    /// The name of the tool that grants a wish for `act`. Two functions cannot share one.
    pub fn tool(&self, act: Act) -> &'static str {
        match (act, self.release.keys.is_empty()) {
            (Act::Book, _) => "book",
            (Act::Cancel, _) => "cancel",
            (Act::Pay, true) => "pay",
            (Act::Pay, false) => "pay_order",
            (Act::Import, true) => "insert",
            (Act::Import, false) => "import",
            (_, true) => "buy",
            (_, false) => "buy_order",
        }
    }

    /// The acts that have a tool.
    pub fn acts(&self) -> Vec<Act> {
        match self.topic {
            Topic::Seats => vec![Act::Book, Act::Cancel],
            topic => vec![topic.act()],
        }
    }

    pub fn undone_by(&self, act: Act) -> Option<&'static str> {
        match act {
            Act::Cancel => Some(self.tool(Act::Book)),
            Act::Book if self.is_undoing_mutual => Some(self.tool(Act::Cancel)),
            _ => None,
        }
    }

    pub fn needs_approval(&self) -> bool {
        self.topic == Topic::Approvals
    }

    /// Whether the same call is another one to the ledger after the deploy.
    pub fn changes_keys(&self) -> bool {
        let identity = |it: Release| (it.keys, it.currency == Currency::Plain);
        identity(self.old_release) != identity(self.release)
    }

    /// Whether an order takes effect once, whichever turns ask for it.
    pub fn is_once_for_all_turns(&self) -> bool {
        !self.release.keys.is_empty() && self.topic != Topic::Seats && !self.changes_keys()
    }

    /// The first wish after `wish` that the user saves for another turn.
    pub fn end_of_turn(&self, wish: usize) -> usize {
        let end = self.wishes.len();
        (wish + 1..end).find(|&later| self.wishes[later].begins_turn).unwrap_or(end)
    }
}

impl Release {
    fn draw(world: &World, host: Host) -> Self {
        let keys: [&[&str]; 3] = [&[], &["order"], &["order", "card"]];
        let currencies = [Currency::Absent, Currency::Plain, Currency::Defaulted];
        let currency = currencies[world.pick(0..2 + u64::from(has_defaults(host))) as usize];
        Self { keys: keys[world.pick(0..3) as usize], currency }
    }
}

/// The other hosts are given JSON here, whose members have no defaults.
fn has_defaults(host: Host) -> bool {
    matches!(host, Host::Builder | Host::Macro)
}
