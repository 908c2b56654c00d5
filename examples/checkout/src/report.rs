//! The shop's counts, side by side.

use crate::shop::Counts;
use crate::wire::Book;

pub struct Row {
    pub title: &'static str,
    pub intended: Counts,
    pub without_idem: Counts,
    pub with_idem: Counts,
}

pub fn print(rows: &[Row]) {
    let header = ["intended", "without idem", "with idem"].map(|name| format!("{name}  "));
    print_line("The shop's own counts", "", header);
    for Row { title, intended, without_idem, with_idem } in rows {
        let mut title = *title;
        for (at, book) in Book::ALL.into_iter().enumerate() {
            let counts = [intended[at], without_idem[at], with_idem[at]];
            if counts != [0; 3] {
                let mark = |count| if count == intended[at] { ' ' } else { '!' };
                let cells = counts.map(|count| format!("{count} {}", mark(count)));
                print_line(std::mem::take(&mut title), book.name(), cells);
            }
        }
    }
    let wrong = |counts: fn(&Row) -> Counts| {
        let pairs = rows.iter().flat_map(|row| counts(row).into_iter().zip(row.intended));
        let wrong: usize = pairs.map(|(count, intended)| count.abs_diff(intended)).sum();
        format!("{wrong}  ")
    };
    let totals = [String::new(), wrong(|row| row.without_idem), wrong(|row| row.with_idem)];
    print_line("Duplicated or missing (!)", "", totals);
}

fn print_line(title: &str, book: &str, [intended, without_idem, with_idem]: [String; 3]) {
    let line = format!("{title:<32}{book:<8}{intended:>10}{without_idem:>15}{with_idem:>12}");
    println!("{}", line.trim_end());
}
