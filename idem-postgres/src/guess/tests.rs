//! Pages that mix stored rows with a batch's own writes, against a plain sorted list.

use idem_core::store::Write;

use super::*;
use crate::locks::locks;

/// A result of one tool in one turn. It is watched if it was lost.
fn record(key: u64, position: u64, is_lost: bool) -> Arc<Record> {
    let stored = format!(
        r#"{{"key":"{key:064x}","version":1,"state":"done","kind":"step","namespace":"n","tool":"t",
            "origin":{{"conversation":"c","turn":"1"}},"arguments":{{"shown":1,"fingerprint":"{key:064x}"}},
            "result":1,"created_at":1,"changed_at":1,"retention_secs":1,"expires_at":9,"runs":1,
            "first_run_at":1,"position":{position},"orphan":{is_lost}}}"#
    );
    Arc::new(Record::decode(&stored).unwrap())
}

fn place(position: u64) -> Place {
    record(0, position, false).index().place.unwrap()
}

fn tag() -> Tag {
    record(0, 1, true).index().watch.unwrap()
}

fn select<'a>(all: impl Iterator<Item = &'a Arc<Record>>, read: &Read) -> Vec<Arc<Record>> {
    let (tag, places, limit) = match *read {
        Read::Places { low, high, limit } => (None, low..=high, limit),
        Read::WatchFrom { tag, low, limit } => (Some(tag), low..=[u8::MAX; _], limit),
        _ => panic!("{read:?} is not a page"),
    };
    let mut found: Vec<_> = all.map(|record| (record.index(), record)).collect();
    found.retain(|(it, _)| {
        places.contains(&it.place.unwrap()) && (tag.is_none() || tag == it.watch)
    });
    found.sort_by_key(|(index, _)| index.place);
    found.into_iter().take(limit).map(|(_, record)| Arc::clone(record)).collect()
}

fn ask(guess: &mut Guess<'_>, read: &Read) -> Vec<Arc<Record>> {
    match *read {
        Read::Places { low, high, limit } => guess.placed(low..=high, limit).unwrap(),
        Read::WatchFrom { tag, low, limit } => guess.watched_from(tag, low, limit).unwrap(),
        _ => panic!("{read:?} is not a page"),
    }
}

#[test]
fn a_page_is_never_short_out_of_order_or_gapped() {
    let mut refills = 0;
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut positions: Vec<_> = (1..=60).collect();
        random.shuffle(&mut positions);
        let homes = positions.split_off(30);
        let stored: BTreeMap<_, _> = (0..random.usize(..25))
            .map(|key| (key, record(key as u64, homes[key], random.u8(..4) > 0)))
            .collect();
        // Each write adds a record, moves one, or changes whether it is watched.
        let (mut after, mut writes) = (stored.clone(), Vec::new());
        for _ in 0..random.usize(..30) {
            let key = random.usize(..30);
            let position = if random.bool() { homes[key] } else { positions.pop().unwrap() };
            let written = record(key as u64, position, random.bool());
            after.insert(key, Arc::clone(&written));
            writes.push(Write::Put(written));
        }
        let (low, high, limit) = (place(random.u64(1..30)), place(50), random.usize(1..8));

        for read in [Read::Places { low, high, limit }, Read::WatchFrom { tag: tag(), low, limit }]
        {
            let (mut snapshot, recent) = (Snapshot::default(), Table::default());
            let found = loop {
                let mut guess = Guess::new(&snapshot, &recent, 0.into());
                guess.plan.write(writes.clone()).unwrap();
                let found = ask(&mut guess, &read);
                if guess.is_certain {
                    break found;
                }
                let row = |record| Row { stamp: 1, record: Ok(record) };
                let rows = |read| select(stored.values(), read).into_iter().map(row).collect();
                snapshot.rows =
                    guess.plan.assumed.keys().map(|it| (it.clone(), rows(it))).collect();
            };
            assert_eq!(found, select(after.values(), &read), "seed {seed}");
            refills += usize::from(snapshot.rows.len() > 1);
        }
    }
    assert!(refills > 50, "only {refills} pages were thinned");
}

#[test]
fn every_page_of_a_group_takes_one_lock_and_so_does_a_record_that_joins_it() {
    let (snapshot, recent) = (Snapshot::default(), Table::default());
    let locks_of = |act: &dyn Fn(&mut Guess<'_>)| {
        let mut guess = Guess::new(&snapshot, &recent, 0.into());
        act(&mut guess);
        Vec::from_iter(locks("idem", &guess.plan))
    };
    let joining = locks_of(&|it| it.plan.write(vec![Write::Put(record(1, 5, true))]).unwrap());
    let shelf = |low, limit| Read::Places { low: place(low), high: place(u64::MAX), limit };
    let watch = |low, limit| Read::WatchFrom { tag: tag(), low, limit };
    for reads in [[shelf(1, 8), shelf(900, 32)], [watch([0; _], 8), watch(place(900), 32)]] {
        let [first, later] = reads.map(|read| locks_of(&|guess| drop(ask(guess, &read))));
        assert_eq!(first, later);
        let [(lock, false)] = first[..] else { panic!("{first:?} is not one exclusive lock") };
        assert!(joining.contains(&(lock, true)));
    }
}
