//! Picks the secret values out of a secret file, or out of a variable.

use percent_encoding::percent_decode_str;

/// A name with one of these in it holds a secret.
const SECRET_STEMS: &str = "secret token passw passphrase credential private apikey";
/// So does one that has one of these as a word.
const SECRET_WORDS: &str = "key keys pass pwd pw auth salt dsn pat pin cookie signature";
/// Unless its last word says that it only describes one.
const DESCRIBING_WORDS: &str = "url uri host domain port path file dir name user username \
    provider type mode method algorithm header issuer audience ttl expiry expiration timeout \
    length enabled prefix";
const SETTINGS: &str = "true false yes no on off null none nil undefined development production \
    staging test testing local localhost debug info 127.0.0.1 0.0.0.0";
/// Passwords that are also ordinary words of code and output.
const COMMON: &str = "password postgres postgresql changeme username database rabbitmq required";
const SHORTEST_RANDOM: usize = 12;
/// A shorter line of a key is its last, and could be any word.
const SHORTEST_LINE: usize = 8;
const LONGEST_NAME: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Secret {
    /// What stands in its place.
    pub name: String,
    /// A value that could be ordinary text is masked only after this, such as `PASSWORD=`.
    pub lead: String,
    pub value: String,
    /// Whether it is plainly a key or a password, and not just a value that may be one.
    pub is_credential: bool,
}

struct Assignment<'a> {
    name: &'a str,
    /// From the name to the value.
    lead: &'a str,
    value: &'a str,
}

/// `file_name` names the values that have no name of their own.
pub fn of_file(file_name: &str, text: &str) -> Vec<Secret> {
    let mut secrets = Vec::new();
    let mut is_in_key = false;
    let mut is_in_block = false;
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']);
    for line in lines.flat_map(|line| line.split("\\n")).map(str::trim) {
        if line.contains("-----BEGIN") || line.contains("-----END") {
            is_in_block = !line.contains("-----END");
            is_in_key = is_in_block && line.contains("PRIVATE KEY");
            if line.contains("PRIVATE KEY") {
                secrets.extend(random_words(file_name, line));
            }
        } else if is_in_key && line.len() >= SHORTEST_LINE {
            secrets.push(Secret::anywhere(file_name, line));
        } else if !is_in_block {
            secrets.extend(of_line(file_name, line));
        }
    }
    secrets
}

pub fn of_variable(name: &str, value: &str) -> Vec<Secret> {
    if value.contains('\n') {
        return of_file(name, value);
    }
    of_assignment(&Assignment { name, lead: &format!("{name}="), value })
}

pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words: Vec<_> = name.split(|letter: char| !letter.is_ascii_alphanumeric()).collect();
    let has_stem = SECRET_STEMS.split_whitespace().any(|stem| name.contains(stem));
    let has_word = words.iter().any(|word| is_among(word, SECRET_WORDS));
    let describes = words.last().is_some_and(|word| is_among(word, DESCRIBING_WORDS));
    (has_stem || has_word) && !describes && !["pwd", "ssh_auth_sock"].contains(&name.as_str())
}

fn of_line(file_name: &str, line: &str) -> Vec<Secret> {
    if file_name.ends_with("netrc") {
        let words: Vec<_> = line.split_whitespace().collect();
        let passwords = words.windows(2).filter(|pair| pair[0] == "password");
        return passwords.map(|pair| Secret::password(file_name, "password ", pair[1])).collect();
    }
    if file_name == ".pgpass" {
        let password = line.splitn(5, ':').nth(4).filter(|password| !password.is_empty());
        let lead = |password: &str| &line[..line.len() - password.len()];
        return Vec::from_iter(password.map(|text| Secret::password(file_name, lead(text), text)));
    }
    match assignment(line) {
        Some(assignment) => {
            let rest = &line[line.rfind(assignment.value).unwrap_or(0) + assignment.value.len()..];
            let mut secrets = of_assignment(&assignment);
            secrets.extend(random_words(assignment.name, rest));
            secrets
        }
        None => of_address(file_name, line).chain(random_words(file_name, line)).collect(),
    }
}

/// `NAME=value` or `name: value`, as shells, INI, YAML and JSON have it. It may be commented out.
fn assignment(line: &str) -> Option<Assignment<'_>> {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "_-.".contains(letter);
    // npm puts a registry in front of the name.
    let start = if line.starts_with("//") { line.find("/:").map_or(0, |at| at + 2) } else { 0 };
    let separator = start + line[start..].find(['=', ':'])?;
    let left = line[..separator].trim_end().trim_end_matches(['"', '\'']);
    let name = &left[left.trim_end_matches(is_in_name).len()..];
    let right = line[separator + 1..].trim_start();
    let is_padding = right.is_empty() || right == "=";
    if name.is_empty() || is_padding || line[separator..].starts_with("://") {
        return None;
    }
    let (opened, value) = match right.chars().next() {
        Some(quote @ ('"' | '\'' | '`')) => (&right[1..], quoted(&right[1..], quote)),
        _ => (right, right.split(" #").next()?.trim_end()),
    };
    let lead = &line[left.len() - name.len()..line.len() - opened.len()];
    Some(Assignment { name, lead, value })
}

fn quoted(text: &str, quote: char) -> &str {
    let end = text.match_indices(quote).find(|(at, _)| !text[..*at].ends_with('\\'));
    &text[..end.map_or(text.len(), |(at, _)| at)]
}

fn of_assignment(&Assignment { name, lead, value }: &Assignment) -> Vec<Secret> {
    let is_reference = value.starts_with("${") || value.starts_with("$(") || is_variable(value);
    let is_number = value.len() <= 5 && value.bytes().all(|byte| byte.is_ascii_digit());
    let is_setting = is_number || is_among(value, SETTINGS) || ["{", "[", "|"].contains(&value);
    let is_path = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start));
    let mut secrets: Vec<_> = random_words(name, value).collect();
    if value.contains("://") {
        secrets.extend(of_address(name, value));
    } else if is_setting || is_reference || (is_path && secrets.is_empty()) {
        return secrets;
    } else if is_secret_name(name) {
        secrets.push(Secret::password(name, lead, value));
    } else if value.len() >= 6 && !value.starts_with("localhost:") {
        secrets.push(Secret { is_credential: false, ..Secret::after(name, lead, value) });
    }
    // The `Password=` of a connection string, or the `token=` of a query.
    let parts = value.split([';', '&', '?']).filter(|part| part.len() < value.len());
    let inner = parts.filter_map(assignment).filter(|inner| is_secret_name(inner.name));
    secrets.extend(inner.map(|inner| Secret::password(name, inner.lead, inner.value)));
    secrets.retain(|secret| !secret.value.is_empty());
    secrets
}

/// The password in a URL, as it is written and as programs see it.
fn of_address(name: &str, text: &str) -> impl Iterator<Item = Secret> {
    let login = || {
        let authority = text.split_once("://")?.1.split([' ', '?']).next()?;
        let (user, password) = authority.rsplit_once('@')?.0.split_once(':')?;
        let is_real = !password.is_empty() && !password.starts_with('$') && !user.contains('/');
        is_real.then(|| (format!("//{user}:"), password))
    };
    login().into_iter().flat_map(move |(lead, password)| {
        let decoded = percent_decode_str(password).decode_utf8_lossy();
        [password, &decoded].map(|password| Secret::password(name, &lead, password))
    })
}

fn random_words(name: &str, text: &str) -> impl Iterator<Item = Secret> {
    // In a URL a slash ends a word, and elsewhere it is one of base64's letters.
    let others = if text.contains("://") { "_-" } else { "_-+/" };
    let words = text.split(|letter: char| !letter.is_alphanumeric() && !others.contains(letter));
    words.filter(|word| is_random(word)).map(move |word| Secret::anywhere(name, word))
}

/// Whether it often switches between digits, capitals and small letters, as words do not.
fn is_random(word: &str) -> bool {
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let is_mixed = |run: &str| {
        let pairs = run.as_bytes().windows(2);
        // A capital before a small letter only starts a word.
        let inner = pairs.filter(|pair| !(class(&pair[0]).1 && pair[1].is_ascii_lowercase()));
        let switches = inner.filter(|pair| class(&pair[0]) != class(&pair[1])).count();
        run.len() >= SHORTEST_RANDOM && switches >= 4 && switches * 6 >= run.len()
    };
    let is_uuid = word.len() == 36 && uuid::Uuid::try_parse(word).is_ok();
    is_uuid || word.split(['_', '-', '/']).any(is_mixed)
}

fn is_variable(value: &str) -> bool {
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    value.strip_prefix('$').is_some_and(is_name)
}

fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| listed.eq_ignore_ascii_case(word))
}

impl Secret {
    pub fn anywhere(name: &str, value: &str) -> Self {
        Self::after(name, "", value)
    }

    fn after(name: &str, lead: &str, value: &str) -> Self {
        let is_plain = |letter: &char| letter.is_ascii_alphanumeric() || "_-.".contains(*letter);
        let name = name.chars().filter(is_plain).take(LONGEST_NAME).collect();
        Self { name, lead: lead.to_owned(), value: value.to_owned(), is_credential: true }
    }

    fn password(name: &str, lead: &str, value: &str) -> Self {
        let is_word = value.bytes().all(|byte| byte.is_ascii_alphabetic());
        let is_number = value.bytes().all(|byte| byte.is_ascii_digit());
        let shortest = if is_word || is_number { 8 } else { 6 };
        let stands_out = value.len() >= shortest && !is_among(value, COMMON);
        Self::after(name, if stands_out { "" } else { lead }, value)
    }
}
