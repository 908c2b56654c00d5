//! What libpq takes from the environment and the user's files, where a connection string is silent.

use std::path::PathBuf;
use std::{env, fs};

use idem_core::store::StoreError;

use crate::failure::misconfigured;
use crate::parameters::Parameters;

const VARIABLES: [(&str, &str); 14] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];

pub(crate) fn fill_in(parameters: &mut Parameters) -> Result<(), StoreError> {
    if let Some(address) = parameters.get("hostaddr").cloned() {
        parameters.entry("host".to_owned()).or_insert(address);
    }
    let (names_host, names_database) =
        (parameters.contains_key("host"), parameters.contains_key("dbname"));
    for (name, variable) in VARIABLES {
        let Some(value) =
            env::var(variable).ok().filter(|it| !it.is_empty() && !parameters.contains_key(name))
        else {
            continue;
        };
        let moves_ledger = match name {
            "port" => value != "5432",
            "dbname" => parameters.get("user") != Some(&value),
            "user" => !names_database,
            _ => false,
        };
        // Workers with one string would each have a ledger of their own, depending on their environments.
        if names_host && moves_ledger {
            return Err(misconfigured(format!(
                "the Postgres URL has no `{name}`, and {variable} would lead it to another database; put `{name}` in the URL"
            )));
        }
        parameters.insert(name.to_owned(), value);
    }
    let files = [("passfile", ".pgpass"), ("sslrootcert", ".postgresql/root.crt")];
    let client =
        [("sslcert", ".postgresql/postgresql.crt"), ("sslkey", ".postgresql/postgresql.key")];
    for (name, file) in files.into_iter().chain(client) {
        let file = env::home_dir().map(|home| home.join(file)).filter(|file| file.is_file());
        if let Some(file) = file.as_ref().and_then(|file| file.to_str()) {
            parameters.entry(name.to_owned()).or_insert_with(|| file.to_owned());
        }
    }
    let file = parameters.remove("passfile").filter(|_| !parameters.contains_key("password"));
    let password = file.and_then(|file| password_in(file.into(), parameters));
    parameters.extend(password.map(|password| ("password".to_owned(), password)));
    Ok(())
}

/// From the first line of `host:port:database:user:password` that fits the first host.
fn password_in(file: PathBuf, parameters: &Parameters) -> Option<String> {
    // libpq passes over a file that others can read.
    #[cfg(unix)]
    (std::os::unix::fs::MetadataExt::mode(&fs::metadata(&file).ok()?) & 0o077 == 0).then_some(())?;
    let first =
        |name| parameters.get(name).and_then(|it| it.split(',').next()).filter(|it| !it.is_empty());
    let user = parameters.get("user").cloned().or_else(|| env::var("USER").ok())?;
    let host = first("host").filter(|host| !host.starts_with('/')).unwrap_or("localhost");
    let wanted =
        [host, first("port").unwrap_or("5432"), parameters.get("dbname").unwrap_or(&user), &user];
    fs::read_to_string(file).ok()?.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let (mut fields, mut characters) = (vec![String::new()], line.chars());
        while let Some(character) = characters.next() {
            match character {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.extend(characters.next()),
                _ => fields.last_mut()?.push(character),
            }
        }
        let fits = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(wanted.len()).filter(|_| fits)
    })
}
