#[derive(idem::Args)]
enum Choice {}

#[derive(idem::Args)]
struct Unnamed(u64);

#[derive(idem::Args)]
#[idem(key)]
struct RoleOnTheStruct {}

#[derive(idem::Args)]
struct SharedName {
    cents: u64,
    #[idem(rename = "cents")]
    amount: u64,
}

#[derive(idem::Args)]
struct NotSerialize {
    file: std::fs::File,
}

fn main() {}
