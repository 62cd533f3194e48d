//! Masks output that is read in pieces, where a value may start in one piece and end in the next.

use super::mask::{Mask, replace};

/// A prompt that ends like the start of a value must not wait for more. So this much of a value
/// is shown, if a piece happens to end there.
const SHOWN_BYTES: usize = 3;

#[derive(Clone, Default)]
pub struct MaskedStream {
    /// The end of the output so far, if it could be the start of a secret.
    carried: Vec<u8>,
    /// How much of that has been passed on.
    passed: usize,
}

impl MaskedStream {
    /// What can be shown now. With `is_last`, nothing is held back.
    pub fn pass(&mut self, mask: &Mask, piece: &[u8], is_last: bool) -> String {
        let mut text = std::mem::take(&mut self.carried);
        text.extend(piece);
        let beginnings = if is_last { Vec::new() } else { mask.beginnings(&text) };
        let values = beginnings.iter().map(|(_, value)| *value);
        let held = values.filter(|start| start + SHOWN_BYTES < text.len()).min();
        let mut end = held.unwrap_or(text.len()).max(self.passed);
        let found = mask.find(&text, false);
        if let Some(crossing) = found.iter().find(|found| found.range.contains(&end)) {
            end = if crossing.range.start < end { crossing.range.end } else { end };
        }
        let masked = replace(&text, self.passed..end, &found);
        let kept = beginnings.iter().map(|(lead, _)| *lead).min().unwrap_or(text.len());
        self.passed = end - kept;
        self.carried = text.split_off(kept);
        String::from_utf8_lossy(&masked).into_owned()
    }
}

impl std::fmt::Debug for MaskedStream {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("MaskedStream")
    }
}
