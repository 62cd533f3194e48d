//! Tells a redraw from data that holds a carriage return, by the text on each side of it.
//!
//! Resemblance is not enough, since the rows of a table resemble each other. In doubt it is data.

/// Nothing longer is a line of progress.
const LONGEST_BYTES: usize = 1000;
const METER_MARKS: [&str; 9] = ["B/s", "it/s", "s/it", "--:--", "ETA ", "[==", "[##", "██", "━━"];

/// Whether `later` is plainly a new version of `earlier`.
pub fn is_redraw(earlier: &[u8], later: &[u8]) -> bool {
    if earlier.len().max(later.len()) > LONGEST_BYTES {
        return false;
    }
    let (Ok(earlier), Ok(later)) = (str::from_utf8(earlier), str::from_utf8(later)) else {
        return false;
    };
    let both = |test: fn(&str) -> bool| test(earlier) && test(later);
    if has_fields(earlier) || has_fields(later) {
        return false;
    }
    both(is_meter)
        || (both(has_share) && label(earlier) == label(later))
        || (both(tells_of_work) && letters(earlier).eq(letters(later)))
        || without_spinner(earlier).is_some_and(|rest| Some(rest) == without_spinner(later))
}

/// Whether `later` is spaces that cover `earlier`.
pub fn is_wipe(earlier: &[u8], later: &[u8]) -> bool {
    let width = || String::from_utf8_lossy(earlier.trim_ascii_end()).chars().count();
    is_blank(later) && later.len() >= width()
}

pub fn is_blank(text: &[u8]) -> bool {
    text.iter().all(|byte| *byte == b' ')
}

/// As a row of a table has. The commas of a sentence, or of `1,024`, part no fields.
fn has_fields(text: &str) -> bool {
    let parts_fields = |(index, _): (usize, &str)| {
        let after = &text[index + 1..];
        let digits = after.bytes().take_while(u8::is_ascii_digit).count();
        let is_in_number = digits == 3 && text[..index].ends_with(char::is_numeric);
        !is_in_number && !after.starts_with(' ')
    };
    text.contains('\t') || text.match_indices([',', ';']).any(parts_fields)
}

/// It has a bar, a rate or a spinner of Braille dots, or is curl's row of figures.
fn is_meter(text: &str) -> bool {
    let is_figure = |word: &str| word.starts_with(char::is_numeric);
    let is_curls = (76..=80).contains(&text.len())
        && text.contains("  ")
        && text.split_whitespace().count() >= 9
        && text.split_whitespace().all(is_figure);
    is_curls
        || METER_MARKS.iter().any(|mark| text.contains(mark))
        || text.trim_start().starts_with(|first| ('\u{2800}'..='\u{28ff}').contains(&first))
}

/// It has a `45%` or a `3/10`.
fn has_share(text: &str) -> bool {
    let is_number = |word: &str| word.parse::<f64>().is_ok();
    let is_share = |word: &str| match word.split_once('/') {
        Some((done, all)) => is_number(done) && is_number(all),
        None => word.strip_suffix('%').is_some_and(is_number),
    };
    text.split([' ', '(', ')', '[', ']', '|', ':', ',']).any(is_share)
}

/// Such as `Loading 12` or `file 3 of 9`.
fn tells_of_work(text: &str) -> bool {
    label(text).ends_with("ing") || text.contains("...") || text.contains(" of ")
}

/// The first word, if that comes before any number.
fn label(text: &str) -> &str {
    let before_number = text.split(char::is_numeric).next().unwrap_or_default();
    let mut words = before_number.split(|character: char| !character.is_alphabetic());
    words.find(|word| !word.is_empty()).unwrap_or_default()
}

fn letters(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|character| character.is_alphabetic())
}

/// `None` if it has no spinner at either end.
fn without_spinner(text: &str) -> Option<&str> {
    let spins = |it: char| "|/-\\".contains(it) || !(it.is_ascii() || it.is_alphanumeric());
    let text = text.trim();
    text.strip_prefix(spins).or_else(|| text.strip_suffix(spins))
}
