//! Keeps the page from drifting away from the code that is tested.

const PAGE: &str = include_str!("../../docs/recipes.md");
const FILES: [&str; 6] = [
    include_str!("page/http.rs"),
    include_str!("page/charge.rs"),
    include_str!("page/mail.rs"),
    include_str!("page/ticket.rs"),
    include_str!("page/text.rs"),
    include_str!("page/row.rs"),
];

#[test]
fn each_snippet_is_the_whole_of_its_file() {
    let snippets: Vec<_> = PAGE.split("```").skip(1).step_by(2).collect();
    assert_eq!(snippets.len(), FILES.len());
    for (snippet, file) in snippets.into_iter().zip(FILES) {
        assert!(snippet.strip_prefix("rust\n") == Some(file), "the page should show:\n{file}");
    }
}
